"""A setting in a model's folder is honoured as its library does, or refused by name."""

import json
import shutil

import encoder_settings as settings
import numpy as np
import pytest
import tiny_encoders as tiny
from encoder_settings import ENCODING, POOLING, TOKENIZER, TRANSFORMER
from tokenizers.implementations import BertWordPieceTokenizer
from tokenizers.processors import TemplateProcessing


def stored(name):
    return np.load(tiny.STORED / "settings.npz")[name]


def modules(*kinds):
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    return {
        "modules.json": [
            {
                "type": kind if "." in kind else f"sentence_transformers.models.{kind}",
                "path": paths.get(kind, "2"),
            }
            for kind in kinds
        ]
    }


def config(**values):
    return {"config.json": values}


def pair_words(pairs):
    return [word for text, pair in pairs for word in ("--text", text, "--text-pair", pair)]


@pytest.mark.parametrize("name", settings.HONOURED)
def test_a_setting_is_honoured(outputs, tmp_path, name):
    case, changes = settings.HONOURED[name]
    model = settings.write_changed(tmp_path / "model", case, changes)
    actual = outputs(tiny.command_for(case), model, *settings.write_inputs(tmp_path, case))
    np.testing.assert_allclose(actual, stored(name), atol=2e-5 * max(1, np.abs(actual).max()))


@pytest.mark.parametrize("name", ["prompt", "truncate-dim", "lower-case", "cut-left"])
@pytest.mark.parametrize("words", [["pack"], ["quantize", "--method", "dynamic"]])
def test_a_setting_outlives_a_conversion(zubda, outputs, tmp_path, words, name):
    model = settings.write_changed(tmp_path / "model", *settings.HONOURED[name])
    zubda.json(*words, model, "-o", tmp_path / "out")
    flags = ["--weights", "q8"] * (words[0] == "quantize")
    converted = outputs("embed", tmp_path / "out", *settings.TEXTS)
    assert np.array_equal(converted, outputs("embed", model, *settings.TEXTS, *flags))


@pytest.mark.parametrize(
    ("case", "changes", "word"),
    [
        ("embedder-mean", {ENCODING: {"default_prompt_name": "q"}}, "default_prompt_name"),
        ("embedder-mean", {ENCODING: {"model_type": "SparseEncoder"}}, "SparseEncoder"),
        (
            "embedder-mean",
            settings.HONOURED["prompt"][1] | {POOLING: {"include_prompt": False}},
            "include_prompt",
        ),
        ("embedder-mean", {POOLING: {"pooling_mode_lasttoken": True}}, "lasttoken"),
        ("embedder-mean", {TRANSFORMER: {"tokenizer_args": {"do_lower_case": False}}}, "tokenizer_args"),
        ("embedder-mean", {TRANSFORMER: {"transformer_task": "fill-mask"}}, "transformer_task"),
        ("embedder-mean", {"2_Normalize/config.json": {"module_input_name": "x"}}, "module_input_name"),
        ("embedder-mean", modules("Transformer", "Pooling", "Dense"), "Dense"),
        ("embedder-mean", modules("Transformer", "Normalize", "Pooling"), "Normalize"),
        ("embedder-mean", modules("own.Transformer", "Pooling"), "own.Transformer"),
        ("embedder-mean", modules("Transformer"), "no Pooling"),
        ("bert", modules("Transformer", "Pooling"), "architectures"),
        ("bert", {ENCODING: {"activation_fn": "torch.nn.Tanh"}}, "activation_fn"),
        ("bert", {TOKENIZER: {"added_tokens_decoder": {"70": {"content": "new"}}}}, "added_tokens_decoder"),
        ("bert", config(auto_map={"AutoModel": "own.Model"}), "auto_map.AutoModel"),
        ("bert", config(pruned_heads={"0": [1]}), "pruned_heads"),
        ("bert", config(problem_type="ranking"), "problem_type"),
        ("roberta", {TOKENIZER: {"add_prefix_space": True}}, "add_prefix_space"),
        ("vit", {"preprocessor_config.json": {"do_center_crop": True, "crop_size": 24}}, "do_center_crop"),
        ("vit", {"preprocessor_config.json": {"image_processor_type": "ViTHybridImageProcessor"}}, "Hybrid"),
        ("timm", config(model_args={"output_stride": 16}), "model_args.output_stride"),
        ("timm", config(model_args={"aa_layer": "blur"}), "model_args.aa_layer"),
        ("timm", config(model_args={"global_pool": "avgmax"}), "model_args.global_pool"),
    ],
)
def test_a_setting_is_refused_by_name(zubda, tmp_path, case, changes, word):
    assert word in zubda.fails("embed", settings.write_changed(tmp_path, case, changes), "a")


@pytest.mark.parametrize(
    ("case", "changes", "word"),
    [
        ("embedder-mean", {POOLING: {"pooling_mode": "cls"}}, "pooling_mode"),
        ("embedder-mean", modules("Transformer", "Pooling"), "Normalize"),
        ("embedder-mean", {TRANSFORMER: {"max_seq_length": 30}}, "max_seq_length"),
        ("vit", {"preprocessor_config.json": {"image_mean": 0.1}}, "mean"),
    ],
)
def test_a_change_that_a_quantized_model_cannot_follow(zubda, quantized, tmp_path, case, changes, word):
    model = settings.change(shutil.copytree(quantized(case, "dynamic"), tmp_path / "model"), changes)
    assert word in zubda.fails("embed", model, "a")


def test_a_cross_encoders_activation_makes_its_scores(zubda, outputs, tmp_path):
    model = tiny.write_encoder(
        tmp_path / "model", "bert", sbert_ce_default_activation_function="torch.nn.Identity"
    )
    logit = outputs("classify", model, "a").max()
    best = zubda.json("classify", model, "a")["results"][0]["top"][0]
    assert best["cross_encoder_score"] == pytest.approx(logit) and 0 < best["score"] < 1
    settings.change(model, {ENCODING: {"activation_fn": "torch.nn.modules.activation.Sigmoid"}})
    other = zubda.json("classify", model, "a")["results"][0]["top"][0]
    assert other == best | {"cross_encoder_score": pytest.approx(1 / (1 + np.exp(-logit)))}


@pytest.mark.parametrize("case", ["bert", "distilbert", "roberta"])
def test_pairs_are_the_references(encoder, outputs, case):
    actual = outputs("classify", encoder(case), *pair_words(settings.PAIRS))
    np.testing.assert_allclose(actual, stored(f"pairs-{case}"), atol=5e-5)


def test_a_pairs_template_is_read_from_the_tokenizer(outputs, tmp_path):
    model = tiny.write_encoder(tmp_path / "model", "bert")
    tokenizer = BertWordPieceTokenizer(str(model / "vocab.txt"))
    tokenizer.post_processor = TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.save(str(model / "tokenizer.json"))
    actual = outputs("classify", model, *pair_words(settings.PAIRS))
    np.testing.assert_allclose(actual, stored("pairs-bert"), atol=5e-5)


def test_pairs_come_from_files_and_pipes(zubda, encoder, tmp_path):
    pairs = settings.PAIRS[:2]
    expected = zubda("classify", encoder("bert"), *pair_words(pairs)).stdout
    assert expected.splitlines()[0].endswith("\tthe ferry\ta sheep")
    files = {
        "a.csv": "Text Pair,text\n" + "".join(f"{pair},{text}\n" for text, pair in pairs),
        "a.tsv": "premise\thypothesis\n" + "".join(f"{text}\t{pair}\n" for text, pair in pairs),
        "a.jsonl": "".join(json.dumps({"text": text, "text_pair": pair}) + "\n" for text, pair in pairs),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        assert zubda("classify", encoder("bert"), tmp_path / name).stdout == expected
        assert zubda("classify", encoder("bert"), stdin=content).stdout == expected
    assert "--text-pair" in zubda.fails("classify", encoder("bert"), "a", "--text-pair", "b", status=2)


@pytest.mark.parametrize(
    ("architectures", "word"),
    [
        (["BertForMultipleChoice"], "MultipleChoice"),
        (["BertForMaskedLM"], "MaskedLM"),
        (None, "classifier.weight"),
    ],
)
def test_no_head_is_left_out(zubda, tmp_path, architectures, word):
    model = tiny.write_encoder(tmp_path / "model", "bert", architectures=architectures)
    assert word in zubda.fails("export", model, "--onnx", tmp_path / "out.onnx")
    assert word in zubda.fails("quantize", model, "--method", "dynamic", "-o", tmp_path / "out")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_a_references_labels_are_matched_by_name(zubda, encoder, examples, tmp_path):
    order = [1, 2, 3, 4, 0]

    def reorder(tensors):
        for name in ("classifier.weight", "classifier.bias"):
            tensors[name] = tensors[name][order]

    names = {place: tiny.LABELS[label] for place, label in enumerate(order)}
    same = tiny.write_encoder(tmp_path / "same", "bert", change=reorder, id2label=names)
    scoring = ["eval", encoder("bert"), "--data", examples("bert"), "--reference"]
    report = zubda.json(*scoring, same)
    assert report["top1_agreement"] == 1 and report["kld"] < 1e-9
    other = tiny.write_encoder(tmp_path / "other", "bert", id2label=dict(enumerate("vwxyz")))
    assert "no label 'ferry'" in zubda.fails(*scoring, other)
