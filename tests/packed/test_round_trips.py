"""Whatever goes into pack comes out of unpack, and out of a reader written from the specification."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from format_reader import PackedReader
from logits import evaluate
from sample_tensors import FORMS, hashes_below, mixed, normal, random_bits
from tensor_files import Tensor, as_tensor, write_shards, write_tensors

FIXTURES = Path(__file__).parent / "fixtures"
ALL_PATTERNS = np.frombuffer(normal([512, 1100]).data, "<u2").copy()
ALL_PATTERNS[: 8 << 16 : 8] = np.arange(1 << 16)
CASES = {
    "mixed": mixed,
    "no tensors": dict,
    "only empty": lambda: {"a": Tensor("F32", [0], b""), "b": Tensor("BF16", [3, 0, 2], b"")},
    "constant": lambda: {t: as_tensor(np.full([64, 300], -0.25), t) for t in ("BF16", "F16", "F32")},
    "random bits": lambda: {
        t: random_bits([70, 515], t, width)
        for t, width in {
            "BF16": 2,
            "F16": 2,
            "F32": 4,
            "F8_E4M3": 1,
            "F8_E5M2": 1,
            "I64": 8,
            "F64": 8,
        }.items()
    },
    "every pattern": lambda: {"w": Tensor("BF16", [512, 1100], ALL_PATTERNS.tobytes())},
    "awkward shapes": lambda: {
        str(shape): normal(shape)
        for shape in ([17, 65], [300, 33], [1, 40000], [40000, 1], [70001], [8, 3, 40, 40], [3, 50, 700])
    },
    "unfamiliar names": lambda: {
        name: normal([5]) for name in ("", "../x", "zubda.data", 'ü "\n😀', "a" * 999)
    },
}


def round_trip(zubda, source, scratch, form):
    report = zubda.json("pack", source, "-o", scratch / "packed", *form)
    assert zubda.json("verify", scratch / "packed", source)["ok"]
    zubda.json("unpack", scratch / "packed", "-o", scratch / "restored")
    assert hashes_below(scratch / "restored") == hashes_below(source)
    return report


@pytest.mark.parametrize("case", CASES)
def test_every_bit_returns(zubda, source, form, tmp_path, case):
    tensors = CASES[case]()
    write_tensors(source / "model.safetensors", tensors, align=1)
    report = round_trip(zubda, source, tmp_path, form)

    reader = PackedReader(tmp_path / "packed" / "zubda.safetensors")
    assert reader.files == {"model.safetensors": (source / "model.safetensors").read_bytes()}
    index = 4096 + 512 + 64 * len(tensors)
    filler_rows = sum(
        31 * len(t.data) // t.shape[0] for t in tensors.values() if t.shape[:1] in ([300], [70])
    )
    assert report["packed_bytes"] <= report["original_bytes"] + index + 8192 * len(reader.runs) + filler_rows

    survey = zubda.json("inspect", source)
    assert survey["archive_bytes" if form else "packed_bytes"] == report["packed_bytes"]


def test_many_shards_and_folders(zubda, source, form, tmp_path):
    (source / "model.safetensors").unlink()
    write_shards(source, {f"layer.{i}": normal([32, 260], seed=i) for i in range(150)}, 150)
    (source / "vae" / "empty").mkdir(parents=True)
    write_tensors(source / "vae" / "model.safetensors", mixed())
    (source / "vae" / "notes.txt").write_bytes(b"")
    round_trip(zubda, source, tmp_path, form)
    assert sorted(hashes_below(tmp_path / "packed")) == ["config.json", "vae/notes.txt", "zubda.safetensors"]


def test_runs_suit_direct_io_and_keep_experts_apart(zubda, source, tmp_path):
    write_tensors(
        source / "model.safetensors", {"experts": normal([3, 96, 128]), "tall": normal([4000, 600])}
    )
    zubda.json("pack", source, "-o", tmp_path / "packed")
    runs = PackedReader(tmp_path / "packed" / "zubda.safetensors").runs
    assert [name for name, _, _ in runs] == ["experts"] * 3 + ["tall"] * 3
    assert all(offset % 4096 == 0 and length <= 2 << 20 for _, offset, length in runs)


def test_the_same_bytes_from_any_thread_count_or_form(zubda, source, packed, form, tmp_path):
    zubda.json("pack", source, "-o", tmp_path / "other", "--threads", 3, *([] if form else ["--archive"]))
    zubda.json("pack", tmp_path / "other", "-o", tmp_path / "again", "--threads", 1, *form)
    assert hashes_below(tmp_path / "again") == hashes_below(packed)


def test_f32_holding_bf16_values_costs_no_more_than_bf16(zubda, source, tmp_path):
    values = np.frombuffer(normal([500, 1000]).data, "<u2").astype("<u4") << 16
    write_tensors(source / "model.safetensors", {"w": Tensor("F32", [500, 1000], values.tobytes())})
    assert round_trip(zubda, source, tmp_path, ["--archive"])["bits_per_weight"] < 10.7


@pytest.mark.parametrize("name", FORMS)
def test_version_1_still_opens(zubda, tmp_path, name):
    zubda.json("unpack", FIXTURES / f"version-1-{name}", "-o", tmp_path / "restored")
    assert hashes_below(tmp_path / "restored") == json.loads((FIXTURES / "version-1.json").read_text())


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_a_packed_model_gives_the_same_logits(zubda, form, tmp_path, case):
    model = tiny.write_model(tmp_path / "model", case)
    zubda.json("pack", model, "-o", tmp_path / "packed", *form)
    ways = [(model, []), (tmp_path / "packed", []), (tmp_path / "packed", ["--weights", "plain"])]
    assert (
        len({evaluate(zubda, m, tiny.TEXT, tmp_path, 70, *flags)[0]["logits_hash"] for m, flags in ways}) == 1
    )


def test_a_real_model(zubda, hub_folder, form, tmp_path):
    model = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert round_trip(zubda, model, tmp_path, form)["bits_per_weight"] < (10.6 if form else 11.35)
    reports = [evaluate(zubda, m, tiny.TEXT, tmp_path, 40)[0] for m in (model, tmp_path / "packed")]
    assert reports[0]["logits_hash"] == reports[1]["logits_hash"]


@pytest.mark.live
def test_huge_tensors_in_little_memory(zubda, source, form, tmp_path):
    shapes = {"wide": [33000, 65600], "beyond": [64, 512]}  # Over 2^31 elements, then an offset over 4 GiB.
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + 2 * shape[0] * shape[1]]}
        end = header[name]["data_offsets"][1]
    text = json.dumps(header).encode()
    with (source / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for offset in (0, (1 << 31) - 999, (1 << 32) - 999, end - 80000):
            file.seek(8 + len(text) + offset)
            file.write(normal([40000], seed=offset % 97).data)

    out, restored = tmp_path / "packed", tmp_path / "restored"
    commands = [["inspect", source], ["pack", source, "-o", out, *form], ["verify", out, source]]
    for command in [*commands, ["unpack", out, "-o", restored]]:
        limited = ["prlimit", "--data=512000000", zubda.path, *command, "--threads=16"]
        assert subprocess.run(limited, capture_output=True).returncode == 0, command
    assert hashes_below(restored) == hashes_below(source)
    (restored / "model.safetensors").unlink()
    (out / "zubda.safetensors").unlink()
