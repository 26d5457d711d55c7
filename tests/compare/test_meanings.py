"""Two models are compared only where their ids mean the same."""

import json

import pytest
import tiny_encoders
import tiny_models as tiny
from tensor_files import as_tensor

QUICK = ["--rounds", 1, "--inferences", 1, "--prompt-tokens", 4]


def edited(folder, edit):
    tokenizer = json.loads((tiny.write_model(folder) / "tokenizer.json").read_text())
    edit(tokenizer["model"]["vocab"], tokenizer["added_tokens"])
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def swap_letters(vocabulary, _):
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


def swap_specials(_, added):
    added[1]["content"], added[2]["content"] = added[2]["content"], added[1]["content"]


def padded(folder, rows):
    """The same weights, and more rows that no token has."""
    size = tiny.CONFIGS["llama"]["vocab_size"]
    tensors = tiny.random_tensors("llama")
    for name, shape in tiny.stored_shapes("llama").items():
        if shape[0] == size:
            tensors[name] = as_tensor(tiny.random_values(name, [size + rows, shape[1]]), "BF16")
    return tiny.write_model(folder, tensors=tensors, vocab_size=size + rows)


@pytest.fixture
def model(tmp_path):
    return tiny.write_model(tmp_path / "model")


@pytest.fixture
def scoring(tmp_path):
    (tmp_path / "text.txt").write_text(tiny.TEXT + "<turn>" * 40, encoding="utf-8")
    return ["--text", tmp_path / "text.txt", "--context", 20]


@pytest.mark.parametrize("edit", [swap_letters, swap_specials])
def test_another_tokenizer_of_the_same_size_is_refused(zubda, model, scoring, tmp_path, edit):
    other = edited(tmp_path / "other", edit)
    assert "another tokenizer: token" in zubda.fails("eval", model, "--reference", other, *scoring)
    assert "another tokenizer: token" in zubda.fails("run", model, "hi", "--draft", other)


def test_padding_and_a_renamed_special_token_do_not_matter(zubda, model, scoring, tmp_path):
    wide = padded(tmp_path / "wide", 61)
    renamed = edited(tmp_path / "renamed", lambda _, added: added[2].update(content="<other>"))
    asking = ["abcabc", "--raw", "--max-tokens", 30]
    for ours, theirs in [(model, wide), (wide, model), (model, renamed)]:
        report = zubda.json("eval", ours, "--reference", theirs, *scoring)
        assert (report["kld"], report["top1_agreement"]) == (0, 1)
        drafted = zubda.json("run", ours, *asking, "--draft", theirs)
        assert drafted["tokens"] == zubda.json("run", ours, *asking)["tokens"]


def test_a_token_that_the_reference_lacks_is_named(zubda, model, scoring, tmp_path):
    fewer = edited(tmp_path / "fewer", lambda _, added: added.pop())
    assert "<turn>" in zubda.fails("eval", model, "--reference", fewer, *scoring)
    assert zubda.json("eval", model, "--reference", fewer, *scoring, "--chunks", 1)["kld"] == 0


def groups_of(report):
    return {result["name"]: result["group"] for result in report["results"]}


def test_compare_groups_models_by_their_tokens(zubda, model, tmp_path):
    other, wide = edited(tmp_path / "other", swap_letters), padded(tmp_path / "wide", 61)
    report = zubda.json("compare", model, other, wide, *QUICK, "--cache", tmp_path / "cache")
    assert groups_of(report) == {str(model): str(model), str(wide): str(model), str(other): str(other)}


def test_compare_groups_classifiers_by_their_labels(zubda, tmp_path):
    names = {"first": tiny_encoders.LABELS, "same": tiny_encoders.LABELS[::-1], "other": "abcde"}
    first, same, other = (
        str(tiny_encoders.write_encoder(tmp_path / name, "bert", id2label=dict(enumerate(labels))))
        for name, labels in names.items()
    )
    (tmp_path / "texts.txt").write_text("the ferry\nthe sheep\n")
    flags = ["--data", tmp_path / "texts.txt", "--cache", tmp_path / "cache"]
    report = zubda.json("compare", first, same, other, *QUICK, *flags)
    assert groups_of(report) == {first: first, same: first, other: other}
