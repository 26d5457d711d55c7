"""Budgets, methods and the same-bits contract, on tiny models."""

import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import tiny_models as tiny
from logits import evaluate, kl_divergence, runnable_instruction_sets
from sample_tensors import hashes_below
from tensor_files import as_tensor

SIZE = 115_000
BRIEF_TRAINING = ["--training-tokens", 16384, "--epochs", 3]


def weights_of(folder):
    return (folder / "zubda.safetensors").read_bytes()


def test_each_rung_is_better_and_fills_the_size(zubda, model, data, tmp_path):
    divergences = []
    for method in ("dynamic", "static", "qat"):
        out = tmp_path / method
        flags = ["--max-size", SIZE, "--data", data, "--method", method, *BRIEF_TRAINING]
        report = zubda.json("quantize", model, "-o", out, *flags)
        assert 0.98 * SIZE <= len(weights_of(out)) == report["weight_bytes"] <= SIZE
        assert report == json.loads((out / "quantization.json").read_text())
        assert zubda.json("verify", out)["ok"]
        divergences.append(report["kld"])
    assert divergences[0] > divergences[1] > divergences[2] > 0


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_every_family_and_one_hash(zubda, data, tmp_path, case):
    model, out = tiny.write_model(tmp_path / "model", case), tmp_path / "out"
    flags = ["--max-kld", 0.025, "--data", data, "--method", "static", "--calibration-tokens", 1024]
    report = zubda.json("quantize", model, "-o", out, *flags)
    assert 0 < report["kld"] <= 0.025
    ways = [["--batch", 1], ["--batch", 7, "--threads", 3], ["--isa", "portable"], ["--load", "copy"]]
    results = [evaluate(zubda, out, tiny.TEXT, tmp_path, tiny.CONTEXT, *flags) for flags in ways]
    assert len({report["logits_hash"] for report, _ in results}) == 1
    reference = np.load(tiny.STORED / f"{case}.npy")
    assert np.median(kl_divergence(reference, results[0][1][tiny.POSITIONS])) < 0.1


def test_q4_keeps_more_bits_in_the_head(zubda, tmp_path):
    columns = tiny.CONFIGS["llama"]["hidden_size"]

    def weight_bytes(words):
        ends = dict.fromkeys(("lm_head.weight", "model.embed_tokens.weight"), (words, columns))
        tensors = tiny.random_tensors("llama", tiny.stored_shapes("llama") | ends)
        model = tiny.write_model(
            tmp_path / str(words), "llama", tensors, vocab_size=words, tie_word_embeddings=False
        )
        return zubda.json("bench", model, "--weights=q4", "--prompt-tokens=1", "--new-tokens=1")[
            "weight_bytes"
        ]

    padded = -(-columns // 64) * 64
    # 4 bits to look a word up and 6 to predict it, with their scales.
    assert 10 < 8 * (weight_bytes(2048) - weight_bytes(1024)) / (1024 * padded) < 12


@pytest.mark.parametrize("form", ["q8", "q4", "f16", "bf16"])
def test_rounding_at_load(zubda, tmp_path, form):
    model = tiny.write_model(tmp_path, "llama3-newer-config")
    exact = evaluate(zubda, model, tiny.TEXT, tmp_path, 101)[1]
    report, logits = evaluate(zubda, model, tiny.TEXT, tmp_path, 101, "--weights", form, "--reference", model)
    assert report["lossy"] and report["weight_form"] == form
    assert 0 < report["kld"] < {"q8": 0.01, "q4": 0.8, "f16": 1e-4, "bf16": 2e-3}[form]
    assert report["kld"] == pytest.approx(kl_divergence(exact, logits)[50:100].mean(), rel=1e-4)
    assert report["top1_agreement"] == (exact.argmax(-1) == logits.argmax(-1))[50:100].mean()
    for isa in runnable_instruction_sets(zubda, model):
        assert (
            evaluate(zubda, model, tiny.TEXT, tmp_path, 101, "--weights", form, "--isa", isa)[1] == logits
        ).all()


def test_the_same_input_gives_the_same_bytes(zubda, model, data, tmp_path):
    def run(name, text, *flags):
        done = zubda("quantize", model, "-o", tmp_path / name, "--max-size", SIZE, "--data", text, *flags)
        assert done.returncode == 0, done.stderr
        return weights_of(tmp_path / name), "Reusing the statistics" in done.stderr

    first, reused = run("first", data, "--threads", 1)
    assert not reused
    assert run("again", data) == (first, True)
    windows = tmp_path / "windows.txt"
    windows.write_text(data.read_text(encoding="utf-8"), encoding="utf-16", newline="\r")
    assert run("elsewhere", windows, "--threads", 3, "--cache", tmp_path / "other") == (first, False)


def test_training_resumes(zubda, model, data, tmp_path):
    flags = ["--max-size", SIZE, "--data", data, "--method", "qat", *BRIEF_TRAINING]
    zubda.json("quantize", model, "-o", tmp_path / "whole", *flags)
    [first], [last] = (list(tmp_path.glob(f"cache/**/layer-{layer}")) for layer in (0, 1))
    written = first.stat().st_mtime_ns
    last.unlink()
    zubda.json("quantize", model, "-o", tmp_path / "resumed", *flags)
    assert first.stat().st_mtime_ns == written and last.exists()
    assert weights_of(tmp_path / "resumed") == weights_of(tmp_path / "whole")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_complete(zubda, model, data, tmp_path, how):
    command = ["quantize", model, "-o", tmp_path / "out", "--max-size", SIZE, "--data", data]
    endless = [*command, "--method", "qat", "--epochs", 1000]
    with subprocess.Popen([zubda.path, *map(str, endless)], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("cache/**/site-0")):
            time.sleep(0.02)
        process.send_signal(how)
        assert process.wait(60) == (130 if how == signal.SIGINT else -how)
    assert not (tmp_path / "out").exists()
    assert zubda.json(*command)["meets_budget"]
    assert [path.name for path in tmp_path.glob("*out*")] == ["out"]


def test_training_never_gives_a_worse_model(zubda, model, data, tmp_path):
    flags = ["--max-size", SIZE, "--data", data, "--method", "qat", "--training-tokens", 6000, "--epochs", 1]
    report = zubda.json("quantize", model, "-o", tmp_path / "out", *flags)
    assert [candidate["method"] for candidate in report["candidates"]] == ["static", "qat"]
    assert report["kld"] == min(candidate["kld"] for candidate in report["candidates"])


def test_luck_in_the_perplexity_does_not_meet_a_budget(zubda, model, data, tmp_path):
    report = zubda.json("quantize", model, "-o", tmp_path / "out", "--data", data, "--max-drop", "0.1%")
    assert report["perplexity_rise"] <= 0.001 and report["kld"] <= 0.002


def test_a_model_draws_each_token_of_its_text_anew(zubda, tmp_path):
    """With norms of zero all tokens are equally likely, so few of them recur."""
    tensors = tiny.random_tensors("llama")
    tensors |= {name: as_tensor(np.zeros(each.shape)) for name, each in tensors.items() if "norm" in name}
    flags = ["--method", "dynamic", "--max-size", "1M", "--cache", tmp_path / "texts"]
    zubda.json(
        "quantize", tiny.write_model(tmp_path / "flat", tensors=tensors), "-o", tmp_path / "out", *flags
    )
    [record] = tmp_path.glob("texts/**/text-*")
    assert len(set(np.frombuffer(record.read_bytes(), "<i4", count=96, offset=8))) > 60


def test_a_damaged_cache_is_made_again(zubda, model, data, tmp_path):
    flags = ["--max-size", SIZE, "--data", data, "--method", "qat", *BRIEF_TRAINING]
    zubda.json("quantize", model, "-o", tmp_path / "first", *flags)
    for name in ("feedback-2", "metric-1", "trained-3"):
        next(tmp_path.glob(f"cache/**/{name}")).write_bytes(b"cut")
        zubda.json("quantize", model, "-o", tmp_path / name, *flags)
        assert weights_of(tmp_path / name) == weights_of(tmp_path / "first")


def test_a_cache_inside_the_output_is_refused(zubda, model, tmp_path):
    flags = ["-o", tmp_path / "out", "--cache", tmp_path / "out" / "cache", "--max-size", SIZE]
    assert "--cache" in zubda.fails("quantize", model, *flags, status=2)
    assert not list(tmp_path.glob("*out*"))


def test_the_ladder_stops_where_the_budget_is_met(zubda, model, tmp_path):
    def methods(*flags):
        report = zubda.json(
            "quantize", model, "-o", tmp_path / "out", "--force", "--calibration-tokens", 1024, *flags
        )
        assert report["meets_budget"]
        return {candidate["method"] for candidate in report["candidates"]}, report

    assert methods("--max-size", SIZE, "--max-kld", 50)[0] == {"dynamic"}
    assert methods("--max-size", SIZE)[0] == {"dynamic", "static"}
    assert methods("--max-drop", "2%")[1]["perplexity_rise"] <= 0.02
    roomy = methods("--max-size", "1G")[1]
    assert list(roomy["weights_by_format"]) == ["exact"] and roomy["kld"] == 0


@pytest.mark.parametrize("budget", [["--max-size", "10k"], ["--max-size", SIZE, "--max-kld", 1e-6]])
def test_a_budget_that_cannot_be_met(zubda, model, data, tmp_path, budget):
    line = zubda.fails("quantize", model, "-o", tmp_path / "out", "--data", data, *budget)
    assert "nearest" in line and "KL divergence" in line
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "0 tokens"), ("Too short.", "10 tokens"), ("ab" * 5000, "distinct"), (tiny.TEXT * 9, "repeats")],
)
def test_unusable_text(zubda, model, data, tmp_path, text, words):
    data.write_text(text)
    line = zubda.fails("quantize", model, "-o", tmp_path / "out", "--max-size", SIZE, "--data", data)
    assert "data.txt" in line and words in line


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite(zubda, tmp_path, name, value):
    tensors = tiny.random_tensors("llama")
    values = np.ones(tensors[name].shape)
    values.flat[-1] = value
    model = tiny.write_model(tmp_path / "model", tensors=tensors | {name: as_tensor(values)})
    assert name in zubda.fails("quantize", model, "-o", tmp_path / "out", "--max-size", SIZE)


def test_a_quantized_model_is_not_taken_for_an_original(zubda, model, tmp_path):
    out, other = tmp_path / "out", tmp_path / "other"
    zubda.json("quantize", model, "-o", out, "--max-size", SIZE, "--method", "dynamic")
    before = hashes_below(out)
    commands = [["quantize", "--max-size", SIZE, "-o", other], ["pack", "-o", other], ["unpack", "-o", other]]
    for command in [*commands, ["inspect"], ["bench", "--weights", "q4"]]:
        assert "already quantized" in zubda.fails(*command, out)
    assert "--force" in zubda.fails("quantize", model, "-o", out, "--max-size", SIZE)
    assert hashes_below(out) == before


def test_a_packed_source_gives_the_same_bytes(zubda, model, tmp_path):
    zubda.json("pack", model, "-o", tmp_path / "packed")
    for source in (model, tmp_path / "packed"):
        zubda.json("quantize", source, "-o", f"{source}-small", "--max-size", SIZE, "--method", "dynamic")
        shutil.rmtree(tmp_path / "cache")
    assert weights_of(tmp_path / "model-small") == weights_of(tmp_path / "packed-small")


@pytest.mark.parametrize("flags", [[], ["--max-drop", "0.02"], ["--max-drop", "-1%"], ["--max-kld", "0"]])
def test_wrong_budgets(zubda, model, tmp_path, flags):
    assert "--max-" in zubda.fails("quantize", model, "-o", tmp_path / "out", *flags, status=2)
