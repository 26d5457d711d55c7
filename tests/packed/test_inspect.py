"""inspect against NumPy."""

import numpy as np
import pytest
from sample_tensors import mixed, normal, random_bits
from tensor_files import write_tensors


def test_exponent_figures(zubda, source):
    tensors = mixed()
    values = np.frombuffer(b"".join(t.data for t in tensors.values() if t.dtype == "BF16"), "<u2")
    counts = np.unique(values >> 7 & 0xFF, return_counts=True)[1]
    shares = np.sort(counts) / counts.sum()
    report = zubda.json("inspect", source, "--tensors")
    assert report["tensors"] == len(tensors)
    assert report["weights"] == sum(np.prod(t.shape) for t in tensors.values())
    assert report["distinct_exponents"] == len(counts)
    assert report["exponent_entropy_bits"] == pytest.approx(-(shares * np.log2(shares)).sum())
    assert report["top3_share"] == pytest.approx(shares[-3:].sum())
    assert [(t["name"], t["shape"]) for t in report["tensor_list"]] == [
        (n, t.shape) for n, t in tensors.items()
    ]


@pytest.mark.parametrize(
    "tensor, words",
    [
        (lambda: normal([1024, 1024]), "`zubda pack` saves 29%"),
        (lambda: normal([1024, 1024], "F16"), "little to gain in memory: F16"),
        (lambda: random_bits([2048, 1024], "F8_E4M3", 1), "FP8 is already quantized"),
        (lambda: random_bits([1024, 1024], "I32", 4), "already quantized"),
    ],
)
def test_says_what_there_is_to_gain(zubda, source, tensor, words):
    write_tensors(source / "model.safetensors", {"w": tensor()})
    assert words in zubda("inspect", source).stdout


def test_counts_cards(zubda, source):
    write_tensors(source / "model.safetensors", {"w": normal([1000, 1000])})
    for size, size_bytes in {"0.5M": 500_000, "500kb": 500_000, "0.5MiB": 1 << 19}.items():
        assert zubda.json("inspect", source, "--gpu-memory", size)["gpu_memory_bytes"] == size_bytes
    report = zubda.json("inspect", source, "--gpu-memory", "0.8M")
    assert (report["original_cards"], report["packed_cards"]) == (3, 2)
    for size in ("0", "-1G", "G", "80X", "1e30G", "nan", "1,5G"):
        assert "--gpu-memory" in zubda.fails("inspect", source, f"--gpu-memory={size}", status=2)


@pytest.mark.live
def test_smollm2_360m(zubda, hub_folder):
    report = zubda.json("inspect", hub_folder("HuggingFaceTB/SmolLM2-360M-Instruct"))
    assert (report["tensors"], report["weights"], report["distinct_exponents"]) == (290, 361_821_120, 33)
    assert (round(report["exponent_entropy_bits"], 4), round(report["top3_share"], 3)) == (2.6304, 0.7)
