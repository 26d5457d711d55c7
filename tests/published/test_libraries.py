"""Comparisons that run the publishers' libraries."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from logits import evaluate, kl_divergence
from quantized_models import decode
from tokenizers import Tokenizer

pytestmark = pytest.mark.live
WEIGHTS = {
    "FP8": {"type": "float", "num_bits": 8, "strategy": "channel"},
    "INT4_G32": {"num_bits": 4, "strategy": "group", "group_size": 64, "symmetric": False},
    "NVFP4": {
        "type": "float",
        "num_bits": 4,
        "strategy": "tensor_group",
        "group_size": 16,
        "scale_dtype": "torch.float8_e4m3fn",
    },
}


@pytest.fixture(scope="module")
def libraries():
    return importlib.import_module("quantizing_libraries")


def test_the_stored_digests_are_current(libraries, tmp_path):
    assert libraries.digests(tmp_path) == json.loads(Path(__file__).with_name("digests.json").read_text())


@pytest.mark.parametrize("kind", WEIGHTS)
def test_a_real_model_that_compressed_tensors_has_quantized(zubda, hub_folder, libraries, tmp_path, kind):
    original, folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "model"
    shapes = libraries.quantize(original, folder, WEIGHTS[kind])
    shutil.copy(original / "tokenizer.json", folder)
    expected = libraries.dequantize(folder, shapes)
    ours, types = decode(zubda, folder, shapes)
    assert kind in types
    for name in shapes:
        np.testing.assert_allclose(ours[name], expected[name], rtol=3e-7 if kind == "NVFP4" else 0)

    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(tiny.TEXT).ids[:64]
    report, logits = evaluate(zubda, folder, tiny.TEXT, tmp_path, 64, "--kv", "f32")
    divergence = kl_divergence(libraries.logits_with(original, expected, ids), logits).mean()
    print(f"{kind}: KL divergence {divergence:.2e}")
    assert divergence < (1e-8 if kind == "FP8" else 5e-3)

    packed = tmp_path / "packed"
    assert zubda.json("pack", folder, "-o", packed)["weights"] == 134_515_008
    assert zubda.json("verify", packed, folder)["ok"]
    assert (
        evaluate(zubda, packed, tiny.TEXT, tmp_path, 64, "--kv", "f32")[0]["logits_hash"]
        == report["logits_hash"]
    )
