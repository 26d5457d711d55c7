"""Random models of about 60 MB: large enough that a budget holds only part of them."""

import re
import subprocess

import pytest
import tiny_models as tiny
from budgets import named_minimum

# The tiny checkpoints' widths, and what they become.
WIDER = {"qwen3": {72: 512, 100: 3000}, "granite-moe": {72: 768, 24: 256, 64: 512, 128: 1024, 5: 12}}
WIDER["gpt2"] = {72: 768, 216: 2304, 288: 3072}
SETTINGS = {
    "qwen3": {"hidden_size": 512, "intermediate_size": 3000, "num_hidden_layers": 6},
    "granite-moe": {"hidden_size": 768, "intermediate_size": 512, "num_local_experts": 12},
    "gpt2": {"n_embd": 768},
}


def write_wide(folder, case):
    shapes = {}
    for name, shape in tiny.stored_shapes(case).items():
        for layer in range(SETTINGS[case].get("num_hidden_layers", 2)):
            shapes[re.sub(r"\.\d+\.", f".{layer}.", name)] = [WIDER[case].get(size, size) for size in shape]
    return tiny.write_model(folder, case, tiny.random_tensors(case, shapes), **SETTINGS[case])


@pytest.fixture(scope="session")
def models(zubda, tmp_path_factory):
    root = tmp_path_factory.mktemp("wide")
    made = {"dense": "qwen3", "experts": "granite-moe", "transposed": "gpt2"}
    made = {name: write_wide(root / name, case) for name, case in made.items()}
    for name in ("dense", "experts"):
        zubda.json("pack", made[name], "-o", root / f"{name} packed")
    zubda.json("pack", made["dense"], "-o", root / "dense archive", "--archive")
    flags = ["--method", "dynamic", "--max-size", "24M", "--cache", root / "cache"]
    zubda.json("quantize", made["experts"], "-o", root / "experts quantized", *flags)
    (root / "text.txt").write_text(tiny.TEXT * 2, encoding="utf-8")
    return root


@pytest.fixture
def minimum(zubda):
    def find(model, *flags):
        return named_minimum(zubda.fails("plan", model, "--ram", "1M", *flags))

    return find


@pytest.fixture
def start(zubda):
    """Begins a command, and ends it with the test."""
    processes = []

    def begin(*words, **pipes):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | pipes
        processes.append(subprocess.Popen([zubda.path, *map(str, words)], **pipes))
        return processes[-1]

    yield begin
    for process in processes:
        process.kill()
        process.communicate()
