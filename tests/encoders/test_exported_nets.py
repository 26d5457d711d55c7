"""Exports of pictures' models, in ONNX Runtime and in LiteRT."""

import json

import library_nets as nets
import numpy as np
import onnx
import onnxruntime
import pytest
import tiny_encoders as tiny
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

CONVOLUTIONAL = [
    "timm:resnext50d_32x4d",
    "torchvision:mobilenet_v3_small",
    "timm:tf_mobilenetv3_small_075",
    "timm:efficientnetv2_s",
    "torchvision:mobilenet_v2",
]
CASES = [*CONVOLUTIONAL, "timm:convnext_atto", "timm:vit_tiny_patch16_224"]


def run_onnx(file, pixels):
    onnx.checker.check_model(file, full_check=True)
    return onnxruntime.InferenceSession(file).run(None, {"pixel_values": pixels})[0]


def run_tflite(file, pixels):
    interpreter = Interpreter(str(file))
    interpreter.allocate_tensors()
    [given], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    rows = []
    for values in pixels.transpose(0, 2, 3, 1):
        scale, zero = given["quantization"]
        codes = np.clip(np.round(values / scale) + zero, -128, 127) if scale else values
        interpreter.set_tensor(given["index"], codes[None].astype(given["dtype"]))
        interpreter.invoke()
        scale, zero = result["quantization"]
        rows.append((interpreter.get_tensor(result["index"])[0].astype(np.float32) - zero) * (scale or 1))
    return np.array(rows)


RUNTIMES = {"onnx": run_onnx, "tflite": run_tflite}


def divergence(ours, theirs):
    first, second = (
        logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        for logits in (ours.astype(float), theirs.astype(float))
    )
    return (np.exp(first) * (first - second)).sum(axis=1).mean()


@pytest.mark.parametrize("form", RUNTIMES)
@pytest.mark.parametrize("case", CASES)
def test_f32(zubda, net, pictures, tmp_path, case, form):
    zubda.json("export", *net(case), f"--{form}", tmp_path / f"a.{form}")
    expected = nets.stored()[f"outputs {case}"]
    np.testing.assert_allclose(
        RUNTIMES[form](tmp_path / f"a.{form}", nets.pixel_values(pictures)),
        expected,
        atol=1e-4 * max(1, np.abs(expected).max()),
    )


@pytest.mark.parametrize("form", RUNTIMES)
@pytest.mark.parametrize("case", CASES)
def test_an_export_is_as_good_as_its_verdict(
    zubda, net, quantized_net, examples, outputs, tmp_path, case, form
):
    model, report = quantized_net(case, "--method", "static")
    verdict = zubda.json("export", model, f"--{form}", tmp_path / f"a.{form}")["verdict"]
    assert verdict == report["exports"][form]
    files = sorted(examples("timm").iterdir())
    original, exported = (
        outputs("classify", *net(case), *files),
        RUNTIMES[form](tmp_path / f"a.{form}", nets.pixel_values(files)),
    )
    assert np.linalg.norm(exported - original) < 0.2 * np.linalg.norm(original)
    assert divergence(original, exported) == pytest.approx(verdict["kld"], rel=0.9, abs=1e-9)


@pytest.mark.parametrize("case", CONVOLUTIONAL)
def test_tflite_is_all_integers_and_carries_its_settings(zubda, quantized_net, tmp_path, case):
    zubda.json("export", quantized_net(case, "--method", "static")[0], "--tflite", tmp_path / "a.tflite")
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "a.tflite").read_bytes())
    assert {tensor.type for tensor in model.subgraphs[0].tensors} == {
        schema.TensorType.INT8,
        schema.TensorType.INT32,
    }
    facts = {entry.name.decode(): bytes(model.buffers[entry.buffer].data) for entry in model.metadata}
    assert (
        json.loads(facts["preprocessing"])["std"] == [0.2, 0.25, 0.3]
        and len(json.loads(facts["labels"])) == 5
    )


def test_an_embedder_on_a_decoder(zubda, net, tmp_path):
    zubda.json("export", *net("qwen3"), "--onnx", tmp_path / "a.onnx")
    texts = [nets.token_ids(*net("qwen3"), text) for text in tiny.TEXTS[:2]]
    ids = np.array([tokens + [-1] * (30 - len(tokens)) for tokens in texts])
    feed = {"input_ids": np.maximum(ids, 0), "attention_mask": (ids >= 0).astype(np.int64)}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, feed)[0],
        nets.stored()["outputs qwen3"][:2],
        atol=1e-5,
    )


def test_what_tflite_cannot_hold_is_refused(zubda, encoder, quantized, tmp_path):
    assert "--onnx" in zubda.fails("export", encoder("bert"), "--tflite", tmp_path / "a.tflite")
    assert "--method static" in zubda.fails(
        "export", quantized("vit", "dynamic"), "--tflite", tmp_path / "a.tflite"
    )
    assert not list(tmp_path.iterdir())
