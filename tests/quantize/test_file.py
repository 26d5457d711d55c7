"""The quantized form, as docs/file-format.md gives it."""

import json
from pathlib import Path

import numpy as np
import tiny_models as tiny
from format_reader import PackedReader
from logits import evaluate, kl_divergence
from tensor_files import as_tensor

FIXTURE = Path(__file__).parent / "fixtures" / "version-1-quantized"


def as_f32(path):
    reader = PackedReader(path)

    def values(name):
        entry, data = reader.tensors[name]
        bits = np.frombuffer(data, "<u2").astype("<u4") << 16 if entry["dtype"] == "BF16" else data
        return np.frombuffer(bits, "<f4").reshape(entry["shape"])

    scales = reader.input_scales
    names = [name for name in reader.tensors if name not in scales.values()]
    forms = {
        entry & 0xFF
        for name, offset, _ in reader.runs
        for entry in np.frombuffer(reader.bytes, "<u4", -(-reader.tensors[name][0]["shape"][0] // 32), offset)
    }
    return {n: as_tensor(values(n) * (values(scales[n]) if n in scales else 1), "F32") for n in names}, forms


def test_version_1_means_what_the_specification_says(zubda, tmp_path):
    tensors, forms = as_f32(FIXTURE / "zubda.safetensors")
    assert forms >= {4, 5, 6, 7, 8}
    config = json.loads((FIXTURE / "config.json").read_text())
    expanded = tiny.write_model(tmp_path / "expanded", "qwen3", tensors, **config)
    stored = tiny.write_model(tmp_path / "stored", "qwen3", tensors, **config)
    (stored / "model.safetensors").unlink()
    (stored / "zubda.safetensors").write_bytes((FIXTURE / "zubda.safetensors").read_bytes())
    logits = [evaluate(zubda, model, tiny.TEXT, tmp_path, 100)[1] for model in (expanded, stored)]
    # All that differs is the rounding of activations to 8 bits.
    assert 0 < kl_divergence(*logits).mean() < 0.003
