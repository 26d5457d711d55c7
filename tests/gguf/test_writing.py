"""export --gguf, and quantize with a GGUF file as its output."""

import json
from pathlib import Path

import gguf
import gguf_models
import ml_dtypes  # noqa: F401 (gives NumPy its BF16)
import numpy as np
import pytest
import tiny_models as tiny
from converting import write_newer
from logits import kl_divergence
from safetensors.numpy import load_file, save_file
from tokenizers import SentencePieceBPETokenizer, normalizers

PROSE = (Path(__file__).resolve().parents[2] / "LICENSE").read_text() + tiny.TEXT
CASES = [
    *gguf_models.CHANGES,
    *(case for case in tiny.NEWER if case not in ("opt", "qwen4", "qwen4-exp", "smollm3")),
]
BITS = {"Q2_K": 2.625, "Q3_K": 3.4375, "Q4_K": 4.5, "Q5_K": 5.5, "Q6_K": 6.5625, "Q8_0": 8.5}


def write_case(folder, case, wide=False):
    write_newer(folder, case) if case in tiny.NEWER else gguf_models.write_folder(folder, case, wide)
    return folder


def tensors_of(file):
    return {
        t.name: (t.tensor_type, gguf.dequantize(t.data, t.tensor_type)) for t in gguf.GGUFReader(file).tensors
    }


@pytest.fixture
def quantize(zubda, tmp_path):
    (data := tmp_path / "data.txt").write_text(PROSE + PROSE.swapcase() + PROSE[::-1], encoding="utf-8")
    flags = ["--data", data, "--cache", tmp_path / "cache", "--force"]
    return lambda model, output, *more: zubda.json("quantize", model, "-o", output, *flags, *more)


@pytest.mark.parametrize("case", CASES)
def test_an_export_is_the_same_model(zubda, assert_same_model, tmp_path, case):
    folder = write_case(tmp_path / "model", case)
    report = zubda.json("export", folder, "--gguf", file := tmp_path / "a.gguf")
    assert report["file_bytes"] == file.stat().st_size
    assert_same_model(folder, file)


def with_blocks_in_its_mlp(folder):
    """Cuts the MLPs from 100 columns to 96. Returns whether any matrix then has rows of whole blocks."""
    config = json.loads((folder / "config.json").read_text())
    tensors = load_file(folder / "model.safetensors")
    if config.get("intermediate_size") == 100 and config["model_type"] not in ("lfm2", "phi3"):
        cuts = {100: slice(96), 200: slice(192)}
        tensors = {
            name: t[tuple(cuts.get(n, slice(n)) for n in t.shape)].copy() for name, t in tensors.items()
        }
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 96}))
    return any(t.ndim > 1 and t.shape[-1] % 32 == 0 for t in tensors.values())


@pytest.mark.parametrize("case", CASES)
def test_folded_scales_keep_every_family(quantize, tmp_path, case):
    if not with_blocks_in_its_mlp(folder := write_case(tmp_path / "model", case)):
        pytest.skip("it has nothing to round")
    whole = quantize(folder, tmp_path / "a.gguf", "--max-size", "1G", "--method", "dynamic")
    assert whole["kld"] < 1e-6
    done = quantize(
        folder, tmp_path / "a.gguf", "--max-size", whole["weight_bytes"] - 1, "--method", "static"
    )
    # In these, the least rounding can flip a choice of experts or positions.
    most = 0.05 if case in ("deepseek-v3", "moonlight", "glm5", "nemotron-moe") else 0.004
    assert "Q8_0" in done["weights_by_format"] and done["kld"] < most


@pytest.mark.parametrize("case", gguf_models.WIDER)
def test_the_verdict_is_that_of_the_file(zubda, quantize, score, tmp_path, case):
    folder = write_case(tmp_path / "model", case, wide=True)
    size = (folder / "model.safetensors").stat().st_size * 2 // 5
    report = quantize(folder, file := tmp_path / "a.gguf", "--max-size", size)
    assert 0.95 * size < file.stat().st_size == report["weight_bytes"] <= size
    dynamic, static = report["candidates"]
    assert static["kld"] < 0.8 * dynamic["kld"]
    assert kl_divergence(score(folder)[1], score(file)[1]).mean() < 3 * report["kld"]
    assert all(kind in (tmp_path / "a.gguf.md").read_text() for kind in report["weights_by_format"])
    quantize(folder, tmp_path / "b.gguf", "--max-size", size, "--threads", 1)
    assert (tmp_path / "b.gguf").read_bytes() == file.read_bytes()


def test_every_type_decodes_in_llama_cpps_library(zubda, quantize, tmp_path):
    folder = write_case(tmp_path / "model", "llama", wide=True)
    whole = zubda.json("export", folder, "--gguf", tmp_path / "whole.gguf")["file_bytes"]
    originals = tensors_of(tmp_path / "whole.gguf")
    errors = {}
    for bits in BITS.values():
        quantize(
            folder, tmp_path / "a.gguf", "--max-size", int(whole * (bits + 0.35) / 16), "--method", "dynamic"
        )
        for name, (kind, values) in tensors_of(tmp_path / "a.gguf").items():
            errors[kind.name] = np.mean((values - originals[name][1]) ** 2) / np.mean(originals[name][1] ** 2)
    # What llama-quantize leaves in normally distributed weights.
    theirs = {"Q2_K": 0.089, "Q3_K": 0.023, "Q4_K": 0.0051, "Q5_K": 0.0013, "Q6_K": 0.00032, "Q8_0": 0.00003}
    assert {kind: errors[kind] < 1.03 * most for kind, most in theirs.items()} == dict.fromkeys(
        theirs, True
    ), errors


@pytest.mark.parametrize("kind", ["BF16", "Q8_0"])
@pytest.mark.parametrize("output", ["b.gguf", "folder"])
def test_a_gguf_source(zubda, quantize, tmp_path, kind, output):
    model = gguf_models.make_model(tmp_path / "model", "granite-moe", wide=True)
    source = model.write(tmp_path / "a.gguf", lambda *_: gguf.GGMLQuantizationType[kind])
    size = source.stat().st_size * (4 if kind == "Q8_0" else 2) // 5
    report = quantize(source, tmp_path / output, "--max-size", size)
    assert report["method"] == "static" and 0 < report["kld"] < 0.05
    assert zubda.json("run", tmp_path / output, "Hi", "--max-tokens", 2)["tokens"]


@pytest.mark.parametrize(
    ("case", "changes", "words"),
    [
        ("opt", {}, "'opt'"),
        ("granite", {}, "activation"),
        ("qwen2", {}, "sliding windows"),
        ("gpt2-variant", {"activation_function": "gelu_new"}, "scale of the attention"),
        ("moonlight", {}, "order of the rotated"),
    ],
)
def test_what_gguf_cannot_hold_is_named_at_once(zubda, tmp_path, case, changes, words):
    gguf_models.add_a_merge(folder := tiny.write_model(tmp_path / "model", case, **changes))
    assert words in zubda.fails("export", folder, "--gguf", tmp_path / "a.gguf")
    assert words in zubda.fails("quantize", folder, "-o", tmp_path / "a.gguf", "--max-size", "1G")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_nothing_is_lost(zubda, tmp_path):
    folder = write_case(tmp_path / "model", "llama")
    zubda.json("export", folder, "--gguf", file := tmp_path / "a.gguf")
    before = file.read_bytes()
    assert "--force" in zubda.fails("export", folder, "--gguf", file)
    assert "--force" in zubda.fails("quantize", folder, "-o", file, "--max-size", "1G")
    assert "being read" in zubda.fails("quantize", file, "-o", file, "--max-size", "1G", "--force", status=2)
    done = zubda("quantize", folder, "-o", file, "--max-size", "10k", "--force")
    assert done.returncode == 1 and "multiple of 32" in done.stderr and "nothing was written" in done.stderr
    assert "qat" in zubda.fails(
        "quantize", folder, "-o", tmp_path / "b.gguf", "--max-size", "1G", "--method", "qat", status=2
    )
    assert file.read_bytes() == before and sorted(path.name for path in tmp_path.iterdir()) == [
        "a.gguf",
        "model",
    ]


def test_a_tokenizer_with_sentence_pieces(zubda, tmp_path):
    folder = write_case(tmp_path / "model", "llama")
    trained = SentencePieceBPETokenizer()
    trained.train_from_iterator(
        [tiny.TEXT * 2], vocab_size=200, special_tokens=["<unk>", *tiny.SPECIAL_TOKENS]
    )
    trained.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    described = json.loads(trained.to_str()) | {"pre_tokenizer": None}
    described["model"] |= {"byte_fallback": True, "fuse_unk": True}
    (folder / "tokenizer.json").write_text(json.dumps(described))
    zubda.json("export", folder, "--gguf", file := tmp_path / "a.gguf")
    ids = [
        zubda.json("tokenize", model, "--file", "-", stdin=tiny.TEXT.encode())["ids"]
        for model in (folder, file)
    ]
    assert ids[0] == ids[1] and len(ids[0]) < 0.6 * len(tiny.TEXT)


def test_a_source_in_blocks_can_stay_as_it_is(quantize, tmp_path):
    folder = write_case(tmp_path / "model", next(iter(gguf_models.WIDER)), wide=True)
    whole = quantize(folder, tmp_path / "whole.gguf", "--max-size", "1G", "--method", "dynamic")
    source = gguf.GGUFReader(tmp_path / "whole.gguf")
    saved = sum(t.n_elements * 15 // 16 for t in source.tensors if t.tensor_type.name == "BF16")
    done = quantize(
        folder,
        tmp_path / "q8.gguf",
        "--max-size",
        whole["weight_bytes"] - saved + 4096,
        "--method",
        "dynamic",
    )
    assert set(done["weights_by_format"]) == {"F32", "Q8_0"}
    assert (
        quantize(tmp_path / "q8.gguf", tmp_path / "again.gguf", "--max-size", "1G", "--method", "static")[
            "kld"
        ]
        == 0
    )


def test_smollm3_needs_the_rotations_that_llama_cpp_assumes(zubda, assert_same_model, tmp_path):
    folder = write_case(tmp_path / "model", "smollm3")
    assert "another model" in zubda.fails("export", folder, "--gguf", tmp_path / "a.gguf")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"no_rope_layers": [1, 1]}))
    zubda.json("export", folder, "--gguf", tmp_path / "a.gguf")
    assert_same_model(folder, tmp_path / "a.gguf")


def test_a_copy_of_blocks_keeps_its_file_type(zubda, quantize, tmp_path):
    folder = write_case(tmp_path / "model", "llama", wide=True)
    size = (folder / "model.safetensors").stat().st_size // 3
    quantize(folder, tmp_path / "a.gguf", "--max-size", size, "--method", "dynamic")
    zubda.json("export", tmp_path / "a.gguf", "--gguf", tmp_path / "b.gguf")
    files = [gguf.GGUFReader(tmp_path / name) for name in ("a.gguf", "b.gguf")]
    assert [file.fields["general.file_type"].contents() for file in files] == [17, 17]  # Q5_K_M
