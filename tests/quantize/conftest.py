from pathlib import Path

import pytest
import tiny_models as tiny

PROSE = (Path(__file__).resolve().parents[2] / "LICENSE").read_text() + tiny.TEXT


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def model(tmp_path):
    return tiny.write_model(tmp_path / "model", "qwen3")


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.txt").write_text(PROSE + PROSE.swapcase() + PROSE[::-1], encoding="utf-8")
    return tmp_path / "data.txt"
