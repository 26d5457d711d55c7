import json
import shutil

import numpy as np
import pytest
import tiny_encoders as tiny
from safetensors.numpy import load_file

SETS = ["avx512", "avx512-nodot", "avx2", "avx2-nodot", "neon", "neon-nodot", "portable"]


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_outputs_are_the_references(encoder, outputs, tmp_path, case):
    expected = np.load(tiny.STORED / "outputs.npz")[case]
    assert np.ptp(expected, axis=0).max() > 0.02
    actual = outputs(tiny.command_for(case), encoder(case), *tiny.write_inputs(tmp_path, case))
    np.testing.assert_allclose(actual, expected, atol=2e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("method", [None, "dynamic", "static"])
@pytest.mark.parametrize("case", ["resnet-bottleneck", "vit", "roberta", "embedder-mean"])
def test_bits_do_not_depend_on_the_batch_or_the_cpu(
    zubda, encoder, quantized, outputs, tmp_path, case, method
):
    model, command, inputs = (
        quantized(case, method) if method else encoder(case),
        tiny.command_for(case),
        tiny.write_inputs(tmp_path, case),
    )
    expected = outputs(command, model, *inputs, "--batch", 1, "--threads", 1)
    assert (outputs(command, model, *inputs[::-1], "--batch", 3, "--threads", 3)[::-1] == expected).all()
    for isa in SETS:
        if (
            zubda("bench", model, "--isa", isa, "--repeats", 1, "--warmup", 0).returncode == 0
            or isa == "portable"
        ):
            assert (outputs(command, model, *inputs, "--isa", isa) == expected).all(), isa


def test_rounding_at_load_is_the_dynamic_rung(encoder, quantized, outputs):
    for flag, bits in (("q8", 8), ("q4", 4)):
        assert (
            outputs("classify", encoder("bert"), *tiny.TEXTS, "--weights", flag)
            == outputs("classify", quantized("bert", "dynamic", bits), *tiny.TEXTS)
        ).all()


@pytest.mark.parametrize("flags", [[], ["--weights", "q8"]])
def test_a_budget_holds_and_changes_no_bit(zubda, encoder, tmp_path, flags):
    scoring = ["eval", encoder("timm"), "--data", tiny.write_examples(tmp_path, "timm", 9), *flags]
    whole = zubda.json(*scoring)
    least = int(zubda.fails(*scoring, "--ram", "20M").split("needs ")[1].split("M")[0]) * 10**6
    for ram in (least + 2_000_000, least + 9_000_000):
        tight = zubda.json(*scoring, "--ram", ram)
        assert tight["logits_hash"] == whole["logits_hash"] and tight["peak_rss_bytes"] <= ram
        assert tight["streamed_bytes"] > 0 == whole["streamed_bytes"]


def test_a_packed_folder_runs(zubda, encoder, outputs, tmp_path):
    zubda.json("pack", encoder("embedder-max"), "-o", tmp_path / "packed")
    assert (
        outputs("embed", tmp_path / "packed", *tiny.TEXTS)
        == outputs("embed", encoder("embedder-max"), *tiny.TEXTS)
    ).all()


def test_labels_and_scores(zubda, encoder, outputs):
    logits = outputs("classify", encoder("bert"), "a ferry")[0]
    shares, order = np.exp(logits) / np.exp(logits).sum(), np.argsort(-logits)
    [result] = zubda.json("classify", encoder("bert"), "a ferry", "--top", 9)["results"]
    assert [choice["label"] for choice in result["top"]] == [tiny.LABELS[label] for label in order]
    assert result["index"] == order[0] and result["score"] == pytest.approx(shares.max(), rel=1e-5)
    line = zubda("classify", encoder("bert"), "--text", "a\tferry").stdout
    assert line.count("\t") == 2 and line.startswith(f"{tiny.LABELS[order[0]]}\t{shares.max():.4f}\t")


def test_labels_that_do_not_exclude_each_other_have_sigmoids(zubda, outputs, tmp_path):
    model = tiny.write_encoder(tmp_path / "model", "bert", problem_type="multi_label_classification")
    score = zubda.json("classify", model, "a")["results"][0]["score"]
    assert score == pytest.approx(1 / (1 + np.exp(-outputs("classify", model, "a").max())), rel=1e-5)


def test_texts_come_from_lines_files_and_folders(zubda, encoder, tmp_path):
    texts = ["the sheep", "[a, b]", "a ferry"]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.txt").write_text(text)
    expected = zubda("embed", encoder("embedder-cls"), *texts).stdout
    assert len(set(expected.splitlines())) == 3
    assert zubda("embed", encoder("embedder-cls"), tmp_path).stdout == expected
    assert zubda("embed", encoder("embedder-cls"), stdin="\ufeff" + "\r\n".join(texts)).stdout == expected
    assert "does not exist" in zubda.fails("embed", encoder("embedder-cls"), "mistyped.txt")


def test_a_long_text_is_cut_with_a_note(zubda, encoder):
    done = zubda(
        "classify", encoder("bert"), "--json", stdin="a " * 78 + "\n" + "a " * 79 + "\n" + "a " * 500_000
    )
    assert len({result["score"] for result in json.loads(done.stdout)["results"]}) == 1
    assert "Cut 2 texts to the model's 80 tokens" in done.stderr and "line 2" in done.stderr


def test_special_tokens_in_a_text_stay_text(encoder, outputs):
    first, second = outputs("classify", encoder("bert"), "a [SEP] b", "a [ sep ] b")
    assert (first == second).all()


def test_bench_and_the_meter(zubda, encoder):
    report = zubda.json("bench", encoder("vit"), "--repeats", 3, "--sequences", 2, "--meter")
    assert report["latency_ms"] == pytest.approx(1000 * np.median(report["latencies_seconds"]))
    assert report["meter"]["inferences"] == 6
    assert zubda.json("classify", encoder("bert"), "a", "b", "--meter")["meter"]["inferences"] == 2


def test_compare_takes_classifiers(zubda, encoder, examples, tmp_path):
    words = [
        "compare",
        encoder("vit"),
        "--weights",
        "plain,q4",
        "--rounds",
        1,
        "--cache",
        tmp_path,
        "--max-drop",
        "0.1%",
    ]
    assert "--data" in zubda.fails(*words, status=2)
    rows = {
        row["name"].split(", ")[-1]: row for row in zubda.json(*words, "--data", examples("vit"))["results"]
    }
    expected = zubda.json(
        "eval", encoder("vit"), "--weights", "q4", "--reference", encoder("vit"), "--data", examples("vit")
    )
    assert (
        rows["q4"]["quality"] == pytest.approx(expected["top1_agreement"]) != 1
        and not rows["q4"]["within_limit"]
    )
    assert rows["plain"]["quality"] == 1 and rows["plain"]["cheapest"]


@pytest.mark.parametrize(
    ("case", "changes", "words"),
    [
        ("timm", {"architecture": "resnetblur18"}, ["architecture", "resnetblur18"]),
        ("bert", {"num_hidden_layers": 3}, ["no tensor", "encoder.layer.2"]),
        ("bert", {"num_attention_heads": 5}, ["heads"]),
        ("bert", {"position_embedding_type": "relative_key"}, ["position_embedding_type"]),
        ("bert", {"id2label": {"0": "a", "1": "b"}}, ["classifier.weight", "2 labels"]),
        ("bert", {"architectures": ["BertForMaskedLM"]}, ["use embed"]),
        ("bert", {"model_type": "llama"}, ["model_type", "llama"]),
        (
            "bert",
            {"change": lambda tensors: tensors["classifier.weight"].fill(np.nan)},
            ["classifier.weight", "NaN"],
        ),
    ],
)
def test_a_bad_model_is_named(zubda, tmp_path, case, changes, words):
    error = zubda.fails("classify", tiny.write_encoder(tmp_path, case, **changes), "a")
    assert all(word in error for word in words), error


def test_the_wrong_command_or_flag_is_named(zubda, encoder, quantized):
    assert "zubda classify" in zubda.fails("run", encoder("bert"), "hello")
    assert "--kv" in zubda.fails("bench", encoder("bert"), "--kv", "q8", status=2)
    assert "already quantized" in zubda.fails("classify", quantized("bert"), "a", "--weights", "q8")


def test_a_damaged_quantized_file_is_refused(zubda, quantized, tmp_path):
    file = shutil.copytree(quantized("bert"), tmp_path / "copy") / "zubda-int.safetensors"
    assert load_file(file)["0.weights"].dtype == np.int8
    whole = file.read_bytes()
    for damaged in (
        whole[:-1],
        whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
        whole.replace(b'heads\\":3', b'heads\\":6'),
    ):
        file.write_bytes(damaged)
        assert "zubda-int.safetensors" in zubda.fails("classify", file.parent, "a")


@pytest.mark.parametrize("case", ["resnet-basic", "distilbert"])
def test_a_file_of_version_1_still_runs(outputs, tmp_path, case):
    tiny.write_settings(tmp_path / "model", case)
    shutil.copy(tiny.STORED / f"version-1-{case}.safetensors", tmp_path / "model" / "zubda-int.safetensors")
    actual = outputs("classify", tmp_path / "model", *tiny.write_inputs(tmp_path, case))
    assert (actual == np.load(tiny.STORED / f"version-1-{case}.npy")).all()


@pytest.mark.parametrize(
    ("kind", "key"), [("multi_label_classification", "label_set_agreement"), ("regression", "closeness")]
)
def test_other_heads_are_judged_by_their_outputs(zubda, examples, outputs, tmp_path, kind, key):
    model = tiny.write_encoder(tmp_path / "model", "bert", problem_type=kind)
    ours, theirs = (
        outputs("classify", model, examples("bert"), *flags) for flags in (["--weights", "q4"], [])
    )
    same_sets, error = (
        ((ours > 0) == (theirs > 0)).all(1).mean(),
        np.sqrt(((ours - theirs) ** 2).mean()) / theirs.std(ddof=1),
    )
    report = zubda.json("eval", model, "--weights", "q4", "--reference", model, "--data", examples("bert"))
    assert report[key] == pytest.approx(1 - error if kind == "regression" else same_sets, abs=1e-5) != 1


def test_many_lines_are_refused_within_the_budget(zubda, encoder):
    assert "too many lines" in zubda.fails(
        "classify", encoder("bert"), "--ram", "100M", stdin="a\n" * 1_000_000
    )
