"""Whatever stops pack or unpack, the source is whole and no output looks complete."""

import json
import os
import resource
import signal
import struct
import subprocess
import time

import pytest
from sample_tensors import hashes_below


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_an_existing_output_needs_force(zubda, source, packed, tmp_path):
    out = tmp_path / "out"
    for command, weights in (
        (["unpack", packed], "model.safetensors"),
        (["pack", source], "zubda.safetensors"),
    ):
        out.mkdir(exist_ok=True)
        (out / "thesis.tex").write_text("mine")
        before = hashes_below(out)
        assert "--force" in zubda.fails(*command, "-o", out)
        assert hashes_below(out) == before
        zubda.json(*command, "-o", out, "--force")
        assert sorted(os.listdir(out)) == sorted(["config.json", "thesis.tex", weights])


@pytest.mark.parametrize("obstacle", ["my-lora.safetensors", "config.json/inside"])
def test_force_loses_nothing_that_it_cannot_replace(zubda, source, packed, obstacle):
    (packed / "config.json").unlink()
    (packed / obstacle).parent.mkdir(exist_ok=True)
    (packed / obstacle).write_text("mine")
    before = hashes_below(packed)
    assert obstacle.split("/")[0] in zubda.fails("pack", source, "-o", packed, "--force")
    assert hashes_below(packed) == before


def test_an_output_inside_the_source(zubda, source):
    zubda.json("pack", source, "-o", source / "packed")
    assert zubda.json("verify", source / "packed", source)["ok"]


def test_the_source_is_never_overwritten(zubda, source, packed, tmp_path):
    (tmp_path / "link").symlink_to(source)
    before = hashes_below(tmp_path)
    for out in (source, tmp_path / "link", source / ".." / "source", tmp_path):
        assert "never overwritten" in zubda.fails("pack", source, "-o", out, "--force")
    assert "never overwritten" in zubda.fails("pack", source / "model.safetensors", "-o", source, "--force")
    assert "never overwritten" in zubda.fails("unpack", packed, "-o", packed, "--force")
    assert hashes_below(tmp_path) == before


def test_a_write_that_fails(zubda, source, packed, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000))

    before = hashes_below(tmp_path)
    for command in (["pack", source], ["unpack", packed]):
        words = [zubda.path, *command, "-o", tmp_path / "out"]
        done = subprocess.run(words, capture_output=True, preexec_fn=limit_files)
        assert done.returncode == 1 and b"too large" in done.stderr
        assert hashes_below(tmp_path) == before


@pytest.fixture
def packing(zubda, source, tmp_path):
    """A pack of a sparse file, well under way."""
    size = 8 << 30
    header = json.dumps({"w": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    (source / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(source / "model.safetensors", 8 + len(header) + size)
    command = [zubda.path, "pack", source, "-o", tmp_path / "out", "--archive"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        while child.poll() is None and not any(p.stat().st_size > 4096 for p in tmp_path.glob(".out*/*")):
            time.sleep(0.002)
        yield child
        child.kill()


def test_ctrl_c_leaves_nothing(packing, tmp_path):
    packing.send_signal(signal.SIGINT)
    assert packing.wait() != 0
    assert os.listdir(tmp_path) == ["source"]


def test_after_a_kill_the_next_run_cleans_up(zubda, packing, source, tmp_path):
    packing.kill()
    packing.wait()
    assert visible(tmp_path) == ["source"] and not list(tmp_path.glob(".out*/**/*.safetensors"))
    (source / "model.safetensors").write_bytes(struct.pack("<Q", 2) + b"{}")
    zubda.json("pack", source, "-o", tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["out", "source"]


def test_a_source_that_shrinks(packing, source, tmp_path):
    os.truncate(source / "model.safetensors", 1000)
    assert "model.safetensors" in packing.communicate()[1] and packing.returncode == 1
    assert os.listdir(tmp_path) == ["source"]


def test_two_writers_of_one_folder(zubda, packing, source, tmp_path):
    packing.send_signal(signal.SIGSTOP)
    assert "another process" in zubda.fails("pack", source, "-o", tmp_path / "out")
    assert list(tmp_path.glob(".out*/*.partial"))
