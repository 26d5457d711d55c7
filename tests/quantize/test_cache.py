"""The cache's limit, and `zubda cache`."""

import fcntl
import os

import pytest


@pytest.fixture
def quantize(zubda, model, data, tmp_path):
    """Calibrates on one of several texts, and tells whether the statistics were cached."""
    prose = data.read_text()

    def run(text, *flags, limit="", method="static"):
        data.write_text(f"{'Text ' * text}\n{prose}")
        flags = ["--force", "--max-size", 115_000, "--method", method, "--data", data, *flags]
        done = zubda("quantize", model, "-o", tmp_path / "out", *flags, env={"ZUBDA_CACHE_SIZE": str(limit)})
        assert done.returncode == 0, done.stderr
        return "Reusing" in done.stderr

    return run


def bytes_below(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_what_was_used_longest_ago_goes_first(zubda, quantize, tmp_path):
    quantize(0)
    report = zubda.json("cache")
    assert 0 < report["cached_bytes"] == bytes_below(tmp_path / "cache") < report["limit_bytes"] <= 20e9
    limit = report["cached_bytes"] * 21 // 10
    for text, cached in [(1, False), (0, True), (2, False), (0, True), (1, False)]:
        assert quantize(text, limit=limit) == cached
        assert bytes_below(tmp_path / "cache") <= limit
    quantize(0, limit=0)
    assert os.listdir(tmp_path / "cache/zubda") == []


def test_clearing_takes_all_of_ours_that_is_not_in_use(zubda, model, quantize, tmp_path):
    shared = tmp_path / "shared"
    quantize(0, "--cache", shared, "--training-tokens", 1024, "--epochs", 1, method="qat")
    written = ["--max-size", 115_000, "--method", "dynamic", "--cache", shared]
    zubda.json("quantize", model, "-o", tmp_path / "other", *written)
    [record] = shared.rglob("site-0")
    mine = {shared / "site-0", shared / "photos/layer-1", record.parent / "text-of-mine"}
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    folder = os.open(record.parent, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_SH)
    report = zubda.json("cache", "--cache", shared, "--clear")
    os.close(folder)
    assert record.exists() and report["removed_bytes"] > 0 and report["cached_bytes"] > 0
    assert zubda.json("cache", "--cache", shared, "--clear")["cached_bytes"] == 0
    assert {file for file in shared.rglob("*") if file.is_file()} == mine


def test_no_cache_and_bad_settings(zubda, tmp_path):
    assert zubda.json("cache", "--clear")["cached_bytes"] == 0
    assert "not a folder" in zubda.fails("cache", "--cache", tmp_path / "typo")
    assert "ZUBDA_CACHE_SIZE" in zubda.fails("cache", env={"ZUBDA_CACHE_SIZE": "lots"}, status=2)
