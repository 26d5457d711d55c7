"""Published models. ZUBDA_TEST_PHOTOS may name a folder of JPEGs to use instead of made-up pictures."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import library_nets as nets
import numpy as np
import onnx
import onnxruntime
import pytest
import tiny_encoders as tiny
from PIL import Image

PICTURE_MODELS = [
    "timm/resnet18.a1_in1k",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "timm/resnext50_32x4d.a1h_in1k",
    "timm/mobilenetv2_100.ra_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/convnext_tiny.fb_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def test_an_embedder_runs_from_its_hub_name(outputs):
    ferry, boat, piano = outputs(
        "embed", EMBEDDER, "The ferry left the harbour.", "A boat sailed from the port.", "Tune the piano."
    )
    assert ferry @ ferry == pytest.approx(1) and ferry @ boat > ferry @ piano + 0.3


@pytest.fixture(scope="module")
def reference():
    specification = importlib.util.spec_from_file_location(
        "generate_nets", Path(__file__).with_name("generate.py")
    )
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.mark.live
def test_stored_outputs_are_current(reference, tmp_path):
    reference.store_all(tmp_path)
    assert json.loads((tmp_path / "shapes.json").read_text()) == json.loads(
        (tiny.STORED / "shapes.json").read_text()
    )
    for name in ("outputs.npz", "settings.npz"):
        fresh, stored = np.load(tmp_path / name), np.load(tiny.STORED / name)
        assert all(np.allclose(fresh[case], stored[case], rtol=1e-4, atol=1e-4) for case in fresh)


@pytest.mark.live
def test_what_timm_saves_runs(reference, outputs, tmp_path):
    import timm

    arguments = {"num_classes": 3, "layers": (1, 2, 1, 1), "channels": (16, 16, 32, 32), "global_pool": "max"}
    timm.models.save_for_hf(timm.create_model("resnet18", **arguments), tmp_path, safe_serialization=True)
    pictures = tiny.write_inputs(tmp_path / "inputs", "timm")
    expected = reference.outputs_of(tmp_path, pictures)
    np.testing.assert_allclose(outputs("classify", tmp_path, *pictures), expected, atol=1e-4)


@pytest.mark.live
def test_a_cross_encoder_scores_pairs_here_and_in_onnx(zubda, tmp_path):
    from sentence_transformers import CrossEncoder

    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "When does the ferry leave?"
    pairs = [(query, "The ferry leaves at nine."), (query, "Sheep eat grass. " * 200)]
    original = CrossEncoder(name, device="cpu")
    expected = original.predict(pairs)
    words = [word for text, pair in pairs for word in ("--text", text, "--text-pair", pair)]
    best = [result["top"][0] for result in zubda.json("classify", name, *words)["results"]]
    np.testing.assert_allclose([each["cross_encoder_score"] for each in best], expected, atol=1e-3)
    np.testing.assert_allclose([each["score"] for each in best], 1 / (1 + np.exp(-expected)), atol=1e-4)
    zubda.json("export", name, "--onnx", tmp_path / "model.onnx")
    feed = original.tokenizer(pairs, padding=True, truncation=True, return_tensors="np")
    [logits] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, dict(feed))
    np.testing.assert_allclose(logits[:, 0], expected, atol=1e-3)


@pytest.mark.live
@pytest.mark.parametrize("name", [*PICTURE_MODELS, SENTIMENT, EMBEDDER])
def test_real_weights_agree(reference, outputs, tmp_path, name):
    from huggingface_hub import snapshot_download

    folder = Path(
        snapshot_download(
            name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"], ignore_patterns=["onnx/*"]
        )
    )
    inputs = [*tiny.TEXTS, "A long and winding sentence. " * 60]
    if name in PICTURE_MODELS:
        photos = os.environ.get("ZUBDA_TEST_PHOTOS")
        inputs = sorted(Path(photos).glob("*.jpg")) if photos else tiny.write_inputs(tmp_path, "vit")[2:4]
    actual = outputs("embed" if name == EMBEDDER else "classify", folder, *inputs)
    expected = reference.outputs_of(folder, inputs)
    same = (actual.argmax(1) == expected.argmax(1)).sum()
    print(f"{name}: within {np.abs(actual - expected).max():.1e}; same top-1 on {same} of {len(inputs)}")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.live
@pytest.mark.parametrize(
    ("name", "variable"), [(PICTURE_MODELS[0], "ZUBDA_TEST_PHOTOS"), (SENTIMENT, "ZUBDA_TEST_PROSE")]
)
def test_onnx_runtime_agrees_on_int8_exports(zubda, hub_folder, outputs, tmp_path, name, variable):
    import timm
    import transformers

    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    data = Path(os.environ[variable])
    if name == SENTIMENT:
        inputs = [text[:200] for text in data.read_text().split(" . ") if len(text) > 60 and "\n" not in text]
        inputs, data = inputs[:600], tmp_path / "sentences.txt"
        data.write_text("\n".join(inputs[300:]))
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        feeds = (dict(tokenizer([text], return_tensors="np", return_token_type_ids=False)) for text in inputs)
    else:
        inputs = sorted(data.glob("*.jpg"))
        original = timm.create_model(f"local-dir:{hub_folder(name)}")
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
        feeds = ({"pixel_values": prepare(Image.open(file).convert("RGB"))[None].numpy()} for file in inputs)

    model, file = tmp_path / "int8", tmp_path / "int8.onnx"
    zubda.json("quantize", name, "--method", "static", "--data", data, "-o", model)
    zubda.json("export", model, "--onnx", file)
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    theirs = np.array([session.run(None, feed)[0].argmax() for feed in feeds])
    same = (theirs == outputs("classify", model, *inputs).argmax(1)).sum()
    print(f"{name}: ONNX Runtime has the same top-1 on {same} of {len(inputs)}")
    assert same >= 0.98 * len(inputs)


@pytest.mark.live
@pytest.mark.parametrize("name", ["all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_more_embedders_agree(reference, hub_folder, outputs, name):
    name = f"sentence-transformers/{name}"
    texts = [*tiny.TEXTS, "\u0642\u0627\u0631\u0628 \uff21\u2460", "A long and winding sentence. " * 30]
    actual = outputs("embed", name, *texts)  # This also downloads the pooling's settings.
    np.testing.assert_allclose(actual, reference.outputs_of(hub_folder(name), texts), atol=1e-4)


@pytest.mark.live
def test_xlm_roberta_agrees(hub_folder, outputs):
    import transformers

    folder = hub_folder("FacebookAI/xlm-roberta-base")
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in tiny.TEXTS]
    np.testing.assert_allclose(outputs("embed", folder, *tiny.TEXTS), np.stack(expected), atol=1e-4)


@pytest.mark.live
def test_stored_library_nets_are_current(tmp_path):
    subprocess.run(
        [sys.executable, Path(__file__).with_name("generate_library_nets.py"), tmp_path], check=True
    )
    fresh, stored = np.load(tmp_path / "libraries.npz"), nets.stored()
    assert all(
        np.allclose(fresh[key], stored[key], rtol=1e-4, atol=1e-4)
        for key in fresh
        if key.startswith("outputs")
    )


@pytest.mark.live
def test_a_resnet_is_the_same_from_a_folder_and_from_its_files(outputs, pictures, tmp_path):
    import timm
    import torch

    name = PICTURE_MODELS[0]
    net = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    torch.save({"epoch": 1, "state_dict": net.state_dict()}, tmp_path / "best.pt")
    for dynamo in (False, True):
        torch.onnx.export(net, (torch.zeros(1, 3, 224, 224),), tmp_path / f"{dynamo}.onnx", dynamo=dynamo)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    wide = [pictures[0], pictures[3]]
    with torch.no_grad():
        expected = net(torch.stack([prepare(Image.open(file)) for file in wide])).numpy()
    flags = ["--preprocess", "imagenet", "--resize", 235, "--interpolation", "bicubic"]
    for model in ([name], *([tmp_path / file, *flags] for file in ("best.pt", "False.onnx", "True.onnx"))):
        np.testing.assert_allclose(outputs("classify", *model, *wide), expected, atol=1e-4)


@pytest.mark.live
def test_entities_are_the_pipelines(zubda):
    import transformers

    name = "dslim/bert-base-NER"
    text = "Wolfgang M\u00fcller flew from S\u00e3o Paulo to the U.S. for Siemens-Energy, "
    text += "and met Kawann Short's Panthers."
    expected = transformers.pipeline("ner", name, aggregation_strategy="first")(text)
    found = zubda.json("classify", name, text)["results"][0]["entities"]
    assert [(each["label"], each["start"], each["end"], each["score"]) for each in found] == [
        (each["entity_group"], each["start"], each["end"], pytest.approx(each["score"], abs=1e-4))
        for each in expected
    ]


@pytest.mark.live
def test_an_answer_has_the_librarys_score(zubda):
    import transformers

    name = "distilbert/distilbert-base-cased-distilled-squad"
    question, context = (
        "When does the ferry leave?",
        "Sheep board first. The ferry leaves at half past nine, unless it storms.",
    )
    feed = transformers.AutoTokenizer.from_pretrained(name)(question, context, return_tensors="pt")
    result = transformers.AutoModelForQuestionAnswering.from_pretrained(name)(**feed)
    places = [0, *(at for at, text in enumerate(feed.sequence_ids()) if text == 1)]
    score = np.prod(
        [logits[0, places].softmax(0).max().item() for logits in (result.start_logits, result.end_logits)]
    )
    [answer] = zubda.json("answer", name, question, "--context", context)["results"][0]["answers"]
    assert (answer["text"], answer["score"]) == ("half past nine", pytest.approx(score, abs=1e-4))
