"""ONNX files as models, against ONNX Runtime on the same files."""

import shutil

import library_nets as nets
import numpy as np
import onnx
import onnxruntime
import pytest
import tiny_encoders as tiny
from servers import Server

SMALL_FLAGS = ["--resize", "8x8", *nets.PREPARATION[2:]]
TEXT_CASES = ["bert", "distilbert", "roberta", "mpnet"]


def run_file(file, feed):
    session = onnxruntime.InferenceSession(file)
    return session.run(None, {given.name: feed[given.name] for given in session.get_inputs()})


def text_feed(folder, text):
    ids = np.array([nets.token_ids(folder, text)])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize("exporter", nets.EXPORTERS)
@pytest.mark.parametrize(
    "case", [case for case in nets.EXPORTED if case not in [*TEXT_CASES, "tokens", "answers"]]
)
def test_pytorchs_exports_of_pictures(outputs, pictures, tmp_path, case, exporter):
    side = 32 if case == "vit" else nets.SIDE
    file = nets.write_graph(tmp_path / "net.onnx", case, exporter)
    [expected] = run_file(file, {"pixel_values": nets.pixel_values(pictures, side)})
    actual = outputs("classify", file, "--resize", f"{side}x{side}", *nets.PREPARATION[2:], *pictures)
    np.testing.assert_allclose(actual, expected, atol=2e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("exporter", nets.EXPORTERS)
@pytest.mark.parametrize("case", TEXT_CASES)
def test_pytorchs_exports_of_text(outputs, tmp_path, case, exporter):
    folder = tmp_path / "model"
    tiny.write_settings(folder, case)
    (folder / "onnx").mkdir()
    file = nets.write_graph(folder / "onnx" / "model.onnx", case, exporter)
    texts = [*tiny.TEXTS, "a " * (120 if case == "mpnet" else 35)]
    expected = np.concatenate([run_file(file, text_feed(folder, text))[0] for text in texts])
    for model in (folder, file):
        np.testing.assert_allclose(outputs("classify", model, *texts), expected, atol=1e-4)


@pytest.mark.parametrize("exporter", nets.EXPORTERS)
@pytest.mark.parametrize("case", ["tokens", "answers"])
def test_pytorchs_exports_of_token_tasks(zubda, tmp_path, case, exporter):
    nets.write_settings(tmp_path / "model", case)
    file = nets.write_graph(tmp_path / "model" / "net.onnx", case, exporter)
    zubda.json("export", file, "--onnx", tmp_path / "again.onnx")
    feed = text_feed(tmp_path / "model", tiny.TEXTS[4])
    feed["token_type_ids"][:, 9:] = case == "answers"
    np.testing.assert_allclose(run_file(tmp_path / "again.onnx", feed), run_file(file, feed), atol=1e-4)


@pytest.mark.parametrize("case", tiny.SMALL)
def test_an_export_needs_no_flags(zubda, encoder, tmp_path, case):
    folder = tmp_path / "alone"
    folder.mkdir()
    for file in encoder(case).iterdir():
        if file.name.startswith(("vocab", "tokenizer")):
            shutil.copy(file, folder)
    zubda.json("export", encoder(case), "--onnx", folder / "a.onnx")
    inputs = tiny.write_inputs(tmp_path / "inputs", case)
    theirs, ours = (
        zubda.json(tiny.command_for(case), model, *inputs)["results"]
        for model in (folder / "a.onnx", encoder(case))
    )
    key = "embedding" if "embedder" in case else "score"
    np.testing.assert_allclose([each[key] for each in theirs], [each[key] for each in ours], atol=1e-5)
    assert [each.get("label") for each in theirs] == [each.get("label") for each in ours]


@pytest.mark.parametrize(
    "changes", [[], [("[N, ", "[5, ")], [("Softmax", "Sigmoid")], [("MaxPool", "AveragePool")]]
)
def test_a_net_of_no_family(zubda, pictures, tmp_path, changes):
    file = nets.write_small_net(tmp_path / "net.onnx", *changes)
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    [expected] = run_file(file, {"x": nets.pixel_values(pictures, 8)})
    results = zubda.json("classify", file, *SMALL_FLAGS, *pictures, "--top", 5)["results"]
    scores = [
        [each["score"] for each in sorted(result["top"], key=lambda each: each["index"])]
        for result in results
    ]
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_every_command_takes_one(zubda, examples, tmp_path):
    model = [nets.write_small_net(tmp_path / "net.onnx"), *SMALL_FLAGS]
    data = ["--data", examples("timm")]
    report = zubda.json("quantize", *model, *data, "--method", "static", "-o", tmp_path / "out")
    assert report["kld"] < 0.01
    assert zubda.json("eval", tmp_path / "out", *data, "--reference", *model)["top1_agreement"] > 0.9
    assert zubda.json("bench", *model, "--repeats", 1)["latency_ms"] > 0
    assert "not a language model" in zubda.fails("run", model[0], "a")
    with Server(zubda.path, *model) as server:
        assert server.send("/v1/classify", {"input": "no picture"}).status == 400


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ([("Relu(", "Softplus("), ("Flatten(", "NonZero(")], "not supported: NonZero, Softplus"),
        ([("Sub(x, mean)", "Sub(joined, mean)")], "as in a cycle"),
        ([("Relu(", "Abs(")], "an activation that is not supported"),
        ([("<pads", "<dilations = [2, 2], pads")], "its Conv 'a' is supported only with"),
        ([("3, 8, 8]", "3, 9, 9]")], "takes pictures of 9x9"),
        ([("Softmax(logits)", "Identity(flat)")], "flattens, reorders or cuts"),
        ([("Softmax(", "Softmax<axis = 0>(")], "not over all of its labels"),
    ],
)
def test_what_cannot_run_is_named(zubda, pictures, tmp_path, changes, named):
    assert named in zubda.fails(
        "classify", nets.write_small_net(tmp_path / "net.onnx", *changes), *SMALL_FLAGS, pictures[0]
    )


def test_damage_and_missing_preprocessing_are_named(zubda, pictures, tmp_path):
    file = nets.write_small_net(tmp_path / "net.onnx")
    assert "--preprocess imagenet" in zubda.fails("classify", file, pictures[0])
    whole = file.read_bytes()
    for content in (whole[:-700], b"", b"\xff" * 99):
        file.write_bytes(content)
        assert "net.onnx cannot be read as ONNX" in zubda.fails("classify", file, *SMALL_FLAGS, pictures[0])


@pytest.mark.parametrize("location", ["../outside.data", "{}/outside.data", "link.data"])
def test_external_data_stay_in_the_folder(zubda, pictures, tmp_path, location):
    (tmp_path / "in").mkdir()
    (tmp_path / "outside.data").write_bytes(bytes(4096))
    (tmp_path / "in" / "link.data").symlink_to(tmp_path / "outside.data")
    model = onnx.load(nets.write_small_net(tmp_path / "in" / "net.onnx"))
    tensor = model.graph.initializer[1]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(tmp_path))
    (tmp_path / "in" / "net.onnx").write_bytes(model.SerializeToString())
    assert "outside its folder" in zubda.fails(
        "classify", tmp_path / "in" / "net.onnx", *SMALL_FLAGS, pictures[0]
    )


def test_a_vectors_last_sigmoid_is_kept(outputs, pictures, tmp_path):
    file = nets.write_small_net(tmp_path / "net.onnx", ("scores", "embedding"), ("Softmax", "Sigmoid"))
    [expected] = run_file(file, {"x": nets.pixel_values(pictures, 8)})
    np.testing.assert_allclose(outputs("embed", file, *SMALL_FLAGS, *pictures), expected, atol=1e-5)


def write_bag_of_words(folder, length, pooling):
    """With positions as people write them."""
    tiny.write_settings(folder, "bert")
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        net (int64[1, {length}] input_ids, int64[1, {length}] attention_mask) => (float[1, 5] logits)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
          tokens = Shape<start = 1>(input_ids)
          embedded = Gather(words, input_ids)
          places = Slice(positions, zero, tokens, one)
          placed = Add(embedded, places)
          mask = Cast<to = 1>(attention_mask)
          column = Unsqueeze(mask, two)
          masked = Mul(placed, column)
          sum = ReduceSum<keepdims = 0>(masked, one)
          count = ReduceSum(mask, one)
          pooled = {pooling}
          logits = MatMul(pooled, head)
        }}""")
    weights = nets.random_tensors(
        {"words": [len(tiny.VOCABULARY), 8], "positions": [1, 300, 8], "head": [8, 5]}
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(values, name) for name, values in weights.items()
    )
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


@pytest.mark.parametrize(("length", "text"), [("T", "a " * 250), (64, "the ferry")])
def test_a_masked_mean_at_any_length(outputs, tmp_path, length, text):
    file = write_bag_of_words(tmp_path, length, "Div(sum, count)")
    feed = text_feed(tmp_path, text)
    padding = 0 if length == "T" else length - feed["input_ids"].size
    [expected] = run_file(
        file, {name: np.pad(values, [(0, 0), (0, padding)]) for name, values in feed.items()}
    )
    np.testing.assert_allclose(outputs("classify", file, text), expected, atol=1e-5)


@pytest.mark.parametrize(
    "pooling",
    ["Identity(sum)", "ReduceMean<keepdims = 0>(masked, one)", "ReduceMax<keepdims = 0>(placed, one)"],
)
def test_a_result_that_depends_on_padding_is_refused(zubda, tmp_path, pooling):
    assert "padding" in zubda.fails("classify", write_bag_of_words(tmp_path, 64, pooling), "the ferry")


def test_a_checkpoint_is_compared_with_its_onnx_file(zubda, net, examples, tmp_path):
    model = net("torchvision:mobilenet_v2")
    zubda.json("export", *model, "--onnx", tmp_path / "a.onnx")
    assert (
        zubda.json("eval", tmp_path / "a.onnx", "--data", examples("timm"), "--reference", *model)["kld"]
        < 1e-9
    )
