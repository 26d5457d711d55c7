"""Files from llama.cpp's own converter run as the folders that they were made from."""

import json

import gguf
import gguf_models
import numpy as np
import predictors
import pytest
import tiny_models as tiny
from converting import convert, write_newer
from logits import kl_divergence

pytestmark = pytest.mark.live
OPTIONS = {"qwen2": ["--fuse-qkv"], "llama-biased": ["--fuse-qkv"]}
OPTIONS |= {"phi3-long": ["--split-max-tensors", "5", "--no-tensor-first-split"]}
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# llama.cpp converts neither of these.
NEWER = [case for case in tiny.NEWER if case not in ("opt", "qwen4")]


def write_multimodal(folder):
    gguf_models.write_folder(folder, "gemma3")
    tokenizer = (folder / "tokenizer.json").read_text()
    text = tiny.CONFIGS["gemma3-multimodal"]["text_config"]
    changes = {"layer_types": ["sliding_attention"] * 2, "query_pre_attn_scalar": text["head_dim"]}
    tiny.write_model(folder, "gemma3-multimodal", text_config=text | changes)
    (folder / "tokenizer.json").write_text(tokenizer)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    root = tmp_path_factory.mktemp("converted")
    runs = []
    for case in [*gguf_models.CHANGES, "gemma3-multimodal"]:
        folder = root / case
        if case in gguf_models.CHANGES:
            gguf_models.make_model(folder, case).write(root / f"{case}-ours.gguf")
        else:
            write_multimodal(folder)
        # The converter asks Phi-3 for the class.
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        settings |= {"tokenizer_class": "GPT2Tokenizer", "unk_token": None}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        runs.append((folder, root / f"{case}.gguf"))
        if case in OPTIONS:
            (root / f"{case}-other").mkdir()
            runs.append((folder, root / f"{case}-other" / "a.gguf", *OPTIONS[case]))
    convert(runs)
    return root


@pytest.mark.parametrize("case", [*gguf_models.CHANGES, "gemma3-multimodal"])
def test_every_family(assert_same_model, converted, case):
    assert_same_model(converted / case, converted / f"{case}.gguf")


@pytest.mark.parametrize("case", OPTIONS)
def test_fused_and_split_files(assert_same_model, converted, case):
    assert_same_model(converted / case, converted / f"{case}-other")


@pytest.mark.parametrize("case", gguf_models.CHANGES)
def test_the_quick_tests_write_the_converters_tensors(converted, case):
    ours, theirs = (
        {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(converted / name).tensors}
        for name in (f"{case}-ours.gguf", f"{case}.gguf")
    )
    assert ours.keys() == theirs.keys()
    assert all(np.allclose(ours[name], theirs[name], rtol=1e-5, atol=0) for name in ours)


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    root = tmp_path_factory.mktemp("newer")
    runs = []
    for case in NEWER:
        write_newer(root / case, case)
        runs.append((root / case, root / f"{case}.gguf", *(["--no-mtp"] if "qwen" in case else [])))
    convert(runs, "--plain-vocabulary")
    return root


@pytest.mark.parametrize("case", NEWER)
def test_every_newer_family(assert_same_model, newer, case):
    assert_same_model(newer / case, newer / f"{case}.gguf")


def fields_of(file):
    return {name: field.contents() for name, field in gguf.GGUFReader(file).fields.items()}


def llama_logits(llama_cpp, file):
    model = llama_cpp.Llama(
        str(file), n_ctx=256, logits_all=True, verbose=False, n_threads=1, n_threads_batch=1
    )
    model.eval(list(tiny.TEXT.encode()[:100]))
    return model.scores[:100].copy()


# llama.cpp cannot run the first seven at their tiny shapes, whoever converts them.
UNCOMPARED = {"moonlight", "olmoe", "phi3-short", "phi3-long", "qwen3-next", "qwen3.5", "qwen3.5-moe"}
UNCOMPARED |= {"glm5", "qwen4-exp", "smollm3"}


@pytest.mark.parametrize("case", [case for case in [*gguf_models.CHANGES, *NEWER] if case not in UNCOMPARED])
def test_llama_cpp_runs_an_export_as_its_own_conversion(zubda, request, tmp_path, case):
    llama_cpp = pytest.importorskip("llama_cpp")
    root = request.getfixturevalue("newer" if case in NEWER else "converted")
    zubda.json("export", root / case, "--gguf", ours := tmp_path / "ours.gguf")
    expected, logits = (llama_logits(llama_cpp, file) for file in (root / f"{case}.gguf", ours))
    assert kl_divergence(expected, logits).max() < 1e-4


@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B", "openai-community/gpt2", GRANITE],
)
def test_an_export_has_the_converters_vocabulary(zubda, hub_folder, tmp_path, name):
    convert([(folder := hub_folder(name), tmp_path / "theirs.gguf", "--vocab-only")])
    zubda.json("export", folder, "--gguf", tmp_path / "ours.gguf")
    theirs, ours = (fields_of(tmp_path / file) for file in ("theirs.gguf", "ours.gguf"))
    for key in [
        "model",
        "pre",
        "tokens",
        "token_type",
        "merges",
        "bos_token_id",
        "eos_token_id",
        "padding_token_id",
    ]:
        assert ours.get(f"tokenizer.ggml.{key}") == theirs.get(f"tokenizer.ggml.{key}"), key
    assert ours.get("tokenizer.chat_template") == theirs.get("tokenizer.chat_template")
    assert ours["tokenizer.ggml.add_bos_token"] == theirs.get("tokenizer.ggml.add_bos_token", False)


def test_a_published_model(assert_same_model, hub_folder, tmp_path):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    convert([(folder, tmp_path / "a.gguf")])
    assert_same_model(folder, tmp_path / "a.gguf", context=64)


def test_prediction_layers(zubda, tmp_path):
    # The converter drops DeepSeek-V3's.
    cases = [case for case in predictors.LIKE if case not in ("deepseek-v3", "qwen4")]
    for case in cases:
        gguf_models.add_a_merge(predictors.write_model(tmp_path / case, case))
    convert([(tmp_path / case, tmp_path / f"{case}.gguf") for case in cases], "--plain-vocabulary")
    for case in cases:
        both = (predictors.guesses(zubda, tmp_path / name) for name in (case, f"{case}.gguf"))
        assert kl_divergence(*both).max() < 1e-6, case
