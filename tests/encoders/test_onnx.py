import shutil

import encoder_settings
import numpy as np
import onnx
import onnxruntime
import pytest
import tiny_encoders as tiny
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer


def feeds(case, model, examples):
    """A whole batch; texts are padded."""
    if tiny.takes_pictures(case):
        pictures = [Image.open(file) for file in sorted(examples.iterdir())]
        if case == "vit":
            pixels = (
                np.stack([picture.resize((32, 32), Image.Resampling.BILINEAR) for picture in pictures])
                / 127.5
                - 1
            )
        else:
            pixels = np.stack(
                [
                    picture.resize((41, 37), Image.Resampling.BICUBIC).crop((4, 2, 37, 35))
                    for picture in pictures
                ]
            )
            pixels = (pixels / 255 - [0.4, 0.5, 0.6]) / [0.3, 0.2, 0.25]
        return {"pixel_values": pixels.transpose(0, 3, 1, 2).astype(np.float32)}
    tokenizer = (
        Tokenizer.from_file(str(model / "tokenizer.json"))
        if case == "roberta"
        else BertWordPieceTokenizer(str(model / "vocab.txt"))
    )
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch(examples.read_text().splitlines())
    return {
        "input_ids": np.array([text.ids for text in texts]),
        "attention_mask": np.array([text.attention_mask for text in texts]),
    } | ({"token_type_ids": np.array([text.type_ids for text in texts])} if case == "bert" else {})


@pytest.fixture
def both(zubda, examples, outputs, tmp_path):
    def run(case, model, *flags, optimize=True):
        file = tmp_path / "model.onnx"
        zubda.json("export", model, "--onnx", file, *flags)
        onnx.checker.check_model(file, full_check=True)
        graph = onnx.load(file).graph
        used = {name for node in graph.node for name in node.input}
        assert {constant.name for constant in graph.initializer} <= used  # ONNX Runtime warns of each other.
        options = onnxruntime.SessionOptions()
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        [theirs] = onnxruntime.InferenceSession(file, options).run(None, feeds(case, model, examples(case)))
        return theirs, outputs(tiny.command_for(case), model, examples(case))

    return run


@pytest.mark.parametrize("case", tiny.SMALL)
def test_f32(encoder, both, case):
    np.testing.assert_allclose(*both(case, encoder(case)), atol=1e-4)


@pytest.mark.parametrize(
    ("method", "bits", "target"),
    [
        ("static", 8, "avx2"),
        ("static", 8, "vnni"),
        ("static", 8, "tensorrt"),
        ("qat", 4, "avx2"),
        ("dynamic", 8, "avx2"),
    ],
)
@pytest.mark.parametrize("case", ["resnet-bottleneck", "vit", "distilbert", "embedder-mean"])
def test_int8(quantized, both, tmp_path, case, method, bits, target):
    theirs, ours = both(
        case, quantized(case, method, bits), "--target", target, optimize=target != "tensorrt"
    )
    assert np.linalg.norm(theirs - ours) < 0.04 * np.linalg.norm(ours)
    graph = onnx.load(tmp_path / "model.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [
        constants[node.input[2]]
        for node in graph.node
        if node.op_type == "DequantizeLinear" and len(node.input) == 3
    ]
    kinds = {str(zero.dtype) for zero in zeros}
    assert kinds == ({"int8"} if target == "tensorrt" else {"int8", "uint8"})
    assert target != "tensorrt" or not any(zero.any() for zero in zeros)


@pytest.mark.parametrize(("method", "error"), [(None, 1e-4), ("dynamic", 0.05), ("qat", 0.15)])
def test_pairs_have_their_token_types(zubda, encoder, quantized, tmp_path, method, error):
    zubda.json(
        "export", quantized("bert", method) if method else encoder("bert"), "--onnx", tmp_path / "a.onnx"
    )
    tokenizer = BertWordPieceTokenizer(str(encoder("bert") / "vocab.txt"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(80)
    pairs = tokenizer.encode_batch(encoder_settings.PAIRS)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    assert [given.name for given in session.get_inputs()] == list(fields)
    feed = {name: np.array([getattr(pair, field) for pair in pairs]) for name, field in fields.items()}
    expected = np.load(tiny.STORED / "settings.npz")["pairs-bert"]
    typed, untyped = (
        np.linalg.norm(session.run(None, feed | change)[0] - expected) / np.linalg.norm(expected)
        for change in ({}, {"token_type_ids": 0 * feed["input_ids"]})
    )
    assert typed < error and untyped > 2 * typed


def test_weights_that_could_saturate_are_written_unsigned(both, tmp_path):
    tiny.write_settings(tmp_path / "old", "resnet-basic")
    shutil.copy(
        tiny.STORED / "version-1-resnet-basic.safetensors", tmp_path / "old" / "zubda-int.safetensors"
    )
    theirs, ours = both("resnet-basic", tmp_path / "old")
    assert np.linalg.norm(theirs - ours) < 0.04 * np.linalg.norm(ours)
    types = {
        tuple(tensor.dims): tensor.data_type
        for tensor in onnx.load(tmp_path / "model.onnx").graph.initializer
    }
    # Its first layer has 8 bits with no bound, and its second has 4.
    assert (types[10, 3, 7, 7], types[10, 10, 3, 3]) == (onnx.TensorProto.UINT8, onnx.TensorProto.INT8)


def test_an_embedders_settings_reach_the_file(zubda, both, tmp_path):
    model = encoder_settings.write_changed(tmp_path / "model", *encoder_settings.HONOURED["truncate-dim"])
    theirs, ours = both("embedder-mean", model)
    assert theirs.shape[1] == 20
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    encoder_settings.change(model, encoder_settings.HONOURED["prompt"][1])
    assert "'ferry: '" in zubda("export", model, "--onnx", tmp_path / "a.onnx").stderr
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert session.get_modelmeta().custom_metadata_map == {"prompt": "ferry: ", "max_seq_length": "24"}


def test_a_maximum_over_a_picture(zubda, tmp_path):
    model = encoder_settings.write_changed(tmp_path / "model", *encoder_settings.HONOURED["timm-arguments"])
    zubda.json("export", model, "--onnx", tmp_path / "a.onnx")
    picture = tiny.picture(2, (32, 32)).resize((35, 35), Image.Resampling.BICUBIC).crop((2, 2, 34, 34))
    pixels = (np.asarray(picture) / 255 - [0.4, 0.5, 0.6]) / [0.3, 0.2, 0.25]
    feed = {"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32)}
    [[logits]] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, feed)
    np.testing.assert_allclose(logits, np.load(tiny.STORED / "settings.npz")["timm-arguments"][2], atol=1e-3)


def test_another_formats_name_is_refused(zubda, encoder, tmp_path):
    assert ".onnx" in zubda.fails("export", encoder("bert"), "--onnx", tmp_path / "model.gguf", status=2)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_unasked(zubda, encoder, tmp_path):
    (tmp_path / "mine.onnx").write_text("mine")
    assert "--force" in zubda.fails("export", encoder("bert"), "--onnx", tmp_path / "mine.onnx")
    assert (tmp_path / "mine.onnx").read_text() == "mine"
    assert "overwrite" in zubda.fails(
        "export", encoder("bert"), "--onnx", encoder("bert") / "config.json", "--force", status=2
    )
