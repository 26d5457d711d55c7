"""Quality on SmolLM2-135M. Random weights have no outliers, so they would not show most faults."""

from pathlib import Path

import pytest

LICENCE = Path("/usr/share/common-licenses/GPL-3")  # Prose that does not change, on every Debian.
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(("name", "size", "most"), [("out", "59M", 0.3), ("out.gguf", "95M", 0.1)])
def test_calibrated_quality(zubda, hub_folder, tmp_path, name, size, most):
    (data := tmp_path / "data.txt").write_text(LICENCE.read_text()[:13000])
    flags = ["--max-size", size, "--method", "static", "--data", data, "--calibration-tokens", 1536]
    assert zubda.json("quantize", hub_folder(MODEL), "-o", tmp_path / name, *flags)["kld"] < most
    assert (
        "Paris"
        in zubda.json("run", tmp_path / name, "What is the capital of France?", "--max-tokens", 12)["text"]
    )


def test_rounding_at_load_protects_large_inputs(zubda, hub_folder):
    """Three inputs of GPT-2's head hold 95% of their energy. Without scales for them, this is above 0.2."""
    model = hub_folder("openai-community/gpt2")
    flags = ["--text", LICENCE, "--chunks", 1, "--weights", "q4", "--reference", model]
    assert zubda.json("eval", model, *flags)["kld"] < 0.13
