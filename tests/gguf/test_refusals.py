"""What is not a model that Zubda can run gets one line."""

import shutil

import numpy as np
import pytest
from gguf_models import make_model


@pytest.fixture
def refusal(zubda):
    return lambda model: zubda.fails("run", model, "Sheep", "--max-tokens", 1)


@pytest.fixture
def llama(tmp_path):
    return make_model(tmp_path / "source", "llama")


@pytest.mark.parametrize(
    ("architecture", "kind", "words"),
    [
        ("clip", None, "is a projector"),
        ("llama", "adapter", "is an adapter"),
        ("llama", "imatrix", "'imatrix', not a model"),
        ("nomic-bert", "model", "is a text encoder"),
        ("mamba", "model", "general.architecture is 'mamba', which is not supported; supported: deepseek2"),
    ],
)
def test_other_kinds_of_file(refusal, llama, tmp_path, architecture, kind, words):
    llama.architecture, llama.fields["general.type"] = architecture, kind
    line = refusal(llama.write(tmp_path / "other.gguf"))
    assert "other.gguf" in line and words in line


@pytest.mark.parametrize(
    ("case", "key", "value", "words"),
    [
        ("llama", "llama.attention.sinks_of_tomorrow", 1, "not implemented"),
        ("llama", "llama.rope.dimension_count", 6, "is 6"),
        ("llama", "llama.rope.scaling.type", "dynamic", "'dynamic'"),
        ("llama", "llama.rope.scaling.attn_factor", 1.5, "is 1.5"),
        ("llama", "llama.attention.head_count_kv", [2, 1], "not the same for all layers"),
        ("llama", "llama.attention.head_count", 0, "whole number"),
        ("llama", "llama.block_count", None, "is missing"),
        ("llama", "llama.embedding_length", "wide", "must be"),
        ("llama", "llama.rope.freq_base", float("nan"), "finite"),
        ("llama", "prism.hadamard.version", 1, "not implemented"),
        ("llama", "general.sampling.mirostat", 2, "is 2"),
        ("gemma3", "gemma3.final_logit_softcapping", 30.0, "is 30"),
        ("granite", "granite.rope.scaling.finetuned", False, "not implemented"),
        ("mixtral", "llama.expert_weights_scale", 2.0, "is 2"),
        ("qwen2", "qwen2.attention.sliding_window", 40, "not implemented"),
        ("deepseek-v3", "deepseek2.expert_gating_func", 1, "DeepSeek-V2"),
    ],
)
def test_no_setting_is_ignored(refusal, tmp_path, case, key, value, words):
    model = make_model(tmp_path / "source", case)
    model.fields[key] = value
    line = refusal(model.write(tmp_path / "a.gguf"))
    assert f"a.gguf: {key} " in line and words in line


def test_an_embedding_model(refusal, llama, tmp_path):
    assert "embedding model" in refusal(llama.set({"pooling_type": 3}).write(tmp_path / "a.gguf"))


def test_a_vocabulary_only_tokenizes(zubda, refusal, llama, tmp_path):
    llama.tensors = {}
    file = llama.write(tmp_path / "a.gguf")
    assert "a vocabulary and no weights" in refusal(file)
    assert zubda.json("tokenize", file, "--file", "-", stdin="zz")["ids"] == [259]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("blk.1.ffn_up.weight", None),
        ("token_embd.weight", None),
        ("blk.0.attn_q.weight", np.ones((72, 64))),
        ("blk.1.attn_q.bias", np.ones(72)),
        ("rope_freqs.weight", np.ones((2, 32))),
    ],
)
def test_a_missing_misshapen_or_extra_tensor(refusal, llama, tmp_path, name, values):
    llama.tensors.pop(name) if values is None else llama.tensors.update({name: values})
    assert f"'{name}'" in refusal(llama.write(tmp_path / "a.gguf"))


def test_files_that_are_not_whole(refusal, llama, tmp_path):
    file = llama.write(tmp_path / "a.gguf")
    whole = file.read_bytes()
    for content, words in [
        (whole[:-100], "incomplete"),
        (whole[:100], "incomplete"),
        (b"Not found", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        file.write_bytes(content)
        assert words in refusal(file)


def test_parts_that_are_missing_renamed_or_mixed(refusal, llama, tmp_path):
    folder = tmp_path / "parts"
    folder.mkdir()
    llama.write(folder / "a.gguf", part_tensors=8)
    first, second, third, _ = sorted(folder.iterdir())
    assert "-00002-of-00004.gguf" in refusal(shutil.copy(second, tmp_path / "renamed.gguf"))
    shutil.copy(second, third)
    assert f"{third.name} is not the part that its name says" in refusal(first)
    third.unlink()
    for model in (first, second, folder):
        assert f"{third.name} is missing" in refusal(model)
    llama.write(folder / "b.gguf")
    assert "more than one GGUF model" in refusal(folder)


def test_errors_name_no_file_that_the_user_lacks(zubda, refusal, llama, tmp_path):
    file = llama.write(tmp_path / "a.gguf")
    assert ".json" not in zubda.fails("run", file, "Sheep", "--context", 100_000)
    zubda.json("pack", file, "-o", tmp_path / "packed")
    (tmp_path / "packed" / "zubda.safetensors").write_bytes(b"cut")
    assert "zubda.safetensors" in refusal(tmp_path / "packed")
    llama.fields["tokenizer.chat_template"] = "{% if %}"
    assert "a.gguf's chat template" in refusal(llama.write(file))
    assert "a.gguf's metadata: " in refusal(llama.set({"attention.head_count_kv": 5}).write(file))
