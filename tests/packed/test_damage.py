"""Damaged packed files are reported, and never give wrong weights."""

import json
import random
import subprocess
import time
from pathlib import Path

import pytest
import tiny_models as tiny
from format_reader import PackedReader
from sample_tensors import hashes_below


def flipped(data, offset, mask=0x10):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


def test_a_flipped_byte_anywhere(zubda, source, packed, tmp_path):
    path, chance = packed / "zubda.safetensors", random.Random(1)
    intact = path.read_bytes()
    regions = [range(8), range(8, 500), range(500, 4096), range(len(intact) - 1500, len(intact))]
    offsets = [offset for region in regions for offset in chance.sample(region, min(len(region), 25))]
    for offset in offsets + chance.sample(range(len(intact)), 60):
        path.write_bytes(flipped(intact, offset, 1 << chance.randrange(8)))
        zubda.fails("verify", packed)
        out = tmp_path / f"out-{offset}"
        status = zubda("unpack", packed, "-o", out).returncode
        # Padding holds no weights, so unpack need not notice damage to it.
        assert (status == 1 and not out.exists()) or hashes_below(out) == hashes_below(source), offset


def test_verify_names_each_damaged_tensor(zubda, source, tmp_path):
    zubda.json("pack", source, "-o", tmp_path / "packed")
    path = tmp_path / "packed" / "zubda.safetensors"
    data = path.read_bytes()
    for name, offset, length in PackedReader(path).runs:
        if name in ("experts", "half"):
            data = flipped(data, offset + length // 2)
    path.write_bytes(data)
    done = zubda("verify", path.parent, "--json")
    assert done.returncode == 1
    assert [problem["tensor"] for problem in json.loads(done.stdout)["problems"]] == ["experts", "half"]


def test_verify_names_what_differs_from_the_original(zubda, source, packed):
    path = source / "model.safetensors"
    path.write_bytes(flipped(path.read_bytes(), path.stat().st_size - 1))
    assert "tensor 'ones' of 'model.safetensors' differs" in zubda.fails("verify", packed, source)


def test_run_refuses_damaged_weights(zubda, form, tmp_path):
    zubda.json("pack", tiny.write_model(tmp_path / "model"), "-o", tmp_path / "packed", *form)
    path = tmp_path / "packed" / "zubda.safetensors"
    intact = path.read_bytes()
    chunks = PackedReader(path).places
    assert len(chunks) > 20
    for offset, length, _ in chunks:
        path.write_bytes(flipped(intact, offset + length - 1))
        assert "is damaged" in zubda.fails("run", path.parent, "hello", "--max-tokens", 1)


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_file_that_changes_while_it_runs(zubda, tmp_path, damage):
    zubda.json("pack", tiny.write_model(tmp_path / "model"), "-o", tmp_path / "packed")
    path = tmp_path / "packed" / "zubda.safetensors"
    command = [zubda.path, "bench", path.parent, "--repeats=10000", "--new-tokens=200"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        while child.poll() is None and str(path) not in Path(f"/proc/{child.pid}/maps").read_text():
            time.sleep(0.01)
        time.sleep(0.2)
        with path.open("r+b") as file:
            file.truncate(0) if damage == "cut" else file.write(
                random.Random(1).randbytes(path.stat().st_size)
            )
        assert "zubda.safetensors" in child.communicate(timeout=60)[1] and child.returncode == 1


@pytest.mark.parametrize("kept", [0, 5, 4096, 0.5, -1])
def test_a_truncated_file(zubda, packed, tmp_path, kept):
    path = packed / "zubda.safetensors"
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2 if kept == 0.5 else kept])
    for command in (["verify"], ["inspect"], ["unpack", "-o", tmp_path / "out"]):
        assert "zubda.safetensors" in zubda.fails(*command, packed)


def test_a_newer_version_is_refused_by_name(zubda, packed):
    path = packed / "zubda.safetensors"
    path.write_bytes(path.read_bytes().replace(b'"zubda.version":"1"', b'"zubda.version":"9"'))
    assert "format version 9" in zubda.fails("verify", packed)


@pytest.mark.parametrize(
    ("name", "change"), [("config.json", "has changed"), ("tokenizer.json", "was added")]
)
def test_an_edited_or_added_config(zubda, packed, tmp_path, name, change):
    (packed / name).write_text("{}")
    assert f"'{name}' {change}" in zubda.fails("verify", packed)
    for command in ("pack", "unpack"):
        assert "--accept-changes" in zubda.fails(command, packed, "-o", tmp_path / "out")
    report = zubda.json("unpack", packed, "-o", tmp_path / "out", "--accept-changes")
    assert report["changed_files"] == [name]
    assert (tmp_path / "out" / name).read_text() == "{}"


def test_a_plain_model_is_not_packed(zubda, source):
    assert "is not packed" in zubda.fails("verify", source)
