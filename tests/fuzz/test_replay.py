"""What scripts/fuzz starts from, and what it has found."""

import os
import subprocess
from pathlib import Path

import fuzz_seeds
import pytest

PARSERS = [
    "safetensors",
    "packed",
    "gguf",
    "configs",
    "tokenizers",
    "templates",
    "schemas",
    "tables",
    "labels",
    "traces",
    "requests",
    "pytorch",
    "pictures",
    "onnx",
]
FINDINGS = sorted(Path(__file__).with_name("findings").glob("*"))


@pytest.fixture(scope="module")
def work(zubda, tmp_path_factory):
    return fuzz_seeds.write_all(zubda.path, tmp_path_factory.mktemp("fuzz"))


@pytest.fixture
def replay(zubda, work):
    def run(parser, files):
        done = subprocess.run(
            [zubda.path.parent / "tests" / "fuzz_replay", parser, *files],
            env=os.environ | {"ZUBDA_FUZZ_MODELS": str(work / "models")},
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode().split()

    return run


@pytest.mark.parametrize("parser", PARSERS)
def test_seeds_are_sound_and_noise_is_not(replay, work, tmp_path, parser):
    seeds = sorted((work / "seeds" / parser).iterdir())
    (tmp_path / "noise").write_bytes(b"{{{%\xff" * 9)
    assert replay(parser, [*seeds, tmp_path / "noise"]) == ["accepted"] * len(seeds) + ["refused"]


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda file: file.name)
def test_a_finding_ends_in_an_answer_or_a_clean_error(replay, finding):
    assert replay(finding.name.split("-")[0], [finding]) in (["accepted"], ["refused"])
