"""--ram, and going on with calibration."""

import shutil
import signal
import subprocess
import time

import pytest
import tiny_models as tiny

pytestmark = pytest.mark.budget


def widened(folder, case, **sizes):
    """`sizes` maps a field of the config to its new value. No other dimension may equal its old one."""
    larger = {tiny.CONFIGS[case][field]: size for field, size in sizes.items()}
    shapes = {
        name: tuple(larger.get(n, n) for n in shape) for name, shape in tiny.stored_shapes(case).items()
    }
    return tiny.write_model(folder, case, tiny.random_tensors(case, shapes), **sizes)


@pytest.mark.parametrize(
    ("case", "method", "name"),
    [
        ("llama", "dynamic", "out"),
        ("llama", "static", "out"),
        ("llama", "static", "out.gguf"),
        ("llama", "qat", "out"),
        ("mixtral", "static", "out"),
    ],
)
def test_the_least_memory_holds_and_gives_the_same_bytes(zubda, data, tmp_path, case, method, name):
    model = widened(tmp_path / "model", case, intermediate_size=2048, vocab_size=20000)
    size = 4_700_000 if name.endswith(".gguf") else (model / "model.safetensors").stat().st_size * 3 // 8
    flags = ["--max-size", size, "--data", data, "--method", method, "--calibration-tokens", 1024]
    flags += ["--training-tokens", 1024, "--epochs", 1] * (method == "qat")
    free, tight = (tmp_path / f"{kind}-{name}" for kind in ("free", "tight"))
    zubda.json("quantize", model, "-o", free, *flags)
    zubda.in_least_memory("quantize", model, "-o", tight, *flags, "--cache", tmp_path / "other")
    assert len({(o if o.is_file() else o / "zubda.safetensors").read_bytes() for o in (free, tight)}) == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_calibration_goes_on_where_it_stopped(zubda, tmp_path, data, how):
    layer = {n: s for n, s in tiny.stored_shapes("llama").items() if ".layers.0." in n}
    shapes = tiny.stored_shapes("llama") | {
        name.replace(".0.", f".{i}."): shape for name, shape in layer.items() for i in range(12)
    }
    model = tiny.write_model(
        tmp_path / "m", "llama", tiny.random_tensors("llama", shapes), num_hidden_layers=12
    )
    command = ["quantize", model, "--max-size", "400k", "--data", data, "--method", "static", "-o"]
    zubda.json(*command, tmp_path / "whole")
    assert not list(tmp_path.glob("cache/**/gradient-*"))
    shutil.rmtree(tmp_path / "cache")
    with subprocess.Popen(list(map(str, [zubda.path, *command, tmp_path / "out"]))) as process:
        while process.poll() is None and not list(tmp_path.glob("cache/**/metric-10")):
            time.sleep(0.002)
        process.send_signal(how)
    assert "Going on with calibration" in zubda(*command, tmp_path / "out").stderr
    assert len({(tmp_path / name / "zubda.safetensors").read_bytes() for name in ("whole", "out")}) == 1


def test_a_long_text_is_refused_before_it_is_read(zubda, model, tmp_path):
    (data := tmp_path / "long.txt").write_text(tiny.TEXT * (10**7 // len(tiny.TEXT)))
    flags = ["--max-size", "1M", "--data", data, "--ram", "100M"]
    assert "give less text" in zubda.fails("quantize", model, "-o", tmp_path / "out", *flags)


def test_the_least_memory_holds_without_data(zubda, model, tmp_path):
    zubda.in_least_memory(
        "quantize", model, "-o", tmp_path / "out", "--max-size", "120k", "--method", "dynamic"
    )
