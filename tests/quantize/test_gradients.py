"""The backward pass against central differences, through every family's layers."""

import subprocess

import pytest
import tiny_models as tiny


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_every_matrix_and_the_input(zubda, tmp_path, case):
    smooth = {"hidden_act": "silu"} if case == "granite" else {}  # ReLU's corner spoils differences.
    command = [
        zubda.path.parent / "tests" / "quantize_driver",
        tiny.write_model(tmp_path, case, **smooth),
        "1",
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) >= 7
    for name, *figures in map(str.split, lines):
        backward, differences, norm = map(float, figures)
        # Along a random direction, a slope is about as large as the gradient's norm.
        assert norm > 0 and abs(backward - differences) < 0.01 * norm, (name, figures)
