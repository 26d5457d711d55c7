"""A budget holds, and changes no bit."""

import json
import shlex

import numpy as np
import pytest
import tiny_models as tiny
from budgets import named_minimum
from logits import evaluate, kl_divergence

KINDS = [
    "dense",
    "dense packed",
    "dense archive",
    "experts",
    "experts packed",
    "experts quantized",
    "transposed",
]
SHORT = ["--prompt-tokens", 20, "--new-tokens", 6, "--repeats", 1]


@pytest.mark.parametrize("kind", KINDS)
def test_every_budget_gives_the_same_bits(zubda, models, minimum, kind):
    def run(*flags):
        return zubda.json(
            "eval", models / kind, "--text", models / "text.txt", "--context", 300, "--chunks", 1, *flags
        )

    resident = run()
    assert resident["disk_bytes_per_token"] == 0
    least = minimum(models / kind, "--context", 300, "--threads", 3)
    reads = []
    for share in (0.25, 0.6, 1.0, 1.6):
        ram = least + int(share * resident["weight_bytes"])
        report = run("--ram", ram, "--threads", 3)
        assert report["logits_hash"] == resident["logits_hash"]
        assert report["peak_rss_bytes"] <= ram
        reads.append(report["disk_bytes_per_token"])
    assert reads[0] > reads[-1] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_minimum_works_and_less_does_not(zubda, models, minimum, kind):
    least = minimum(models / kind)
    plan = zubda.json("plan", models / kind, "--ram", least)
    assert plan["minimum_ram_bytes"] == least and plan["predicted_decode_tokens_per_s"] > 0
    command = ["run", models / kind, "Sheep", "--raw", "--max-tokens", 3, "--temperature", 0]
    report = zubda.json(*command, "--ram", least)
    assert report["tokens"] == zubda.json(*command)["tokens"] and report["peak_rss_bytes"] <= least
    assert f"--ram {least // 10**6}M" in zubda.fails(*command, "--ram", least - 1)


@pytest.mark.parametrize("case", tiny.CONFIGS)
def test_every_family_streams(zubda, minimum, tmp_path, case):
    """So large a batch never fits beside loaded weights, and the first budgets that stream pin nothing.

    The reference keeps the program's spare memory, which differs between kernels, from holding tiny weights.
    """
    model = tiny.write_model(tmp_path / "model", case)
    expected = evaluate(zubda, model, tiny.TEXT, tmp_path, tiny.CONTEXT)[0]["logits_hash"]
    scoring = ["eval", model, "--text", tmp_path / "text.txt", "--context", tiny.CONTEXT, "--chunks", 1]
    scoring += ["--reference", model, "--batch", 65536]
    least = named_minimum(zubda.fails(*scoring, "--ram", minimum(model, "--context", tiny.CONTEXT)))
    for ram in range(least, least + 20_000_000, 1_000_000):
        report = zubda.json(*scoring, "--ram", ram)
        assert report["logits_hash"] == expected and report["peak_rss_bytes"] <= ram
        if report["disk_bytes_per_token"] > 0:
            return
    pytest.fail("no budget made it stream")


def test_weights_that_are_rounded_as_they_load(zubda, models, minimum):
    command = ["eval", models / "dense", "--text", models / "text.txt", "--context", 40, "--chunks", 1]
    flags = ["--weights", "q8", "--threads", 1]
    ram = minimum(models / "dense", "--context", 40, *flags) + 8_000_000
    report = zubda.json(*command, *flags, "--ram", ram)
    assert report["logits_hash"] == zubda.json(*command, *flags)["logits_hash"]
    assert report["peak_rss_bytes"] <= ram and report["disk_bytes_per_token"] > 0


def test_a_reference_shares_the_budget(zubda, models, minimum):
    command = ["eval", models / "experts quantized", "--reference", models / "experts packed"]
    command += ["--text", models / "text.txt", "--context", 64, "--chunks", 1]
    ram = named_minimum(zubda.fails(*command, "--ram", "35M"))
    report = zubda.json(*command, "--ram", ram)
    assert report["kld"] == zubda.json(*command)["kld"] and report["peak_rss_bytes"] <= ram


def test_the_plan_foretells_the_reads(zubda, models, minimum):
    model, flags = models / "dense packed", ["--context", 26]
    # Enough tokens that it matters little how full the ring is when the counting starts and ends.
    work, reads = ["--prompt-tokens", 2, "--new-tokens", 24, "--repeats", 1], []
    for more in (0, 25, 40, 55, 90):
        ram = minimum(model, *flags) + more * 10**6
        plan = zubda.json("plan", model, "--ram", ram, *flags)
        reads.append(zubda.json("bench", model, "--ram", ram, *flags, *work)["disk_bytes_per_token"])
        # The ring, which the plan leaves out, may hold all of a small rest.
        assert reads[-1] <= plan["predicted_disk_bytes_per_token"] + 3e6
        # Each process measures its own size, so the two may differ by one pinned piece.
        assert more > 25 or reads[-1] == pytest.approx(plan["predicted_disk_bytes_per_token"], abs=3e6)
        assert sum(tier["weight_bytes"] for tier in plan["tiers"]) == plan["weight_bytes"]
        assert plan["predicted_decode_tokens_per_s"] > 0
    assert reads == sorted(reads, reverse=True) and reads[-1] == 0


def test_a_prompt_and_several_sequences_read_each_weight_once(zubda, models, minimum):
    model = models / "dense packed"
    flags = ["--context", 204, "--sequences", 3]
    ram = minimum(model, *flags) + 30_000_000
    report = zubda.json(
        "bench", model, "--ram", ram, *flags, "--prompt-tokens", 200, "--new-tokens", 4, "--repeats", 1
    )
    assert 0 < report["prefill_disk_bytes"] < 1.3 * report["weight_bytes"]
    assert report["disk_bytes_per_token"] < 1.1 * report["weight_bytes"] / 3
    assert report["peak_rss_bytes"] <= ram


def test_only_a_context_that_was_not_set_shrinks(zubda, minimum, tmp_path):
    model = tiny.write_model(tmp_path, max_position_embeddings=8192, num_key_value_heads=2)
    flags = ["--kv", "f32", "--sequences", 64]
    ram = minimum(model, "--context", 2048, *flags)
    plan = zubda.json("plan", model, "--ram", ram, *flags)
    assert 512 <= plan["context"] <= 2048 <= plan["largest_context"] < 2300 and plan["most_sequences"] >= 64
    assert "--context" in zubda.fails("plan", model, "--ram", ram, "--context", 4096, *flags)
    command = [
        "run",
        model,
        "--raw",
        "--max-tokens",
        1,
        "--kv",
        "f32",
        "--ram",
        minimum(model, "--kv", "f32"),
    ]
    done = zubda(*command, "Sheep")
    assert done.returncode == 0 and "instead of 8,192" in done.stderr
    ram = named_minimum(zubda.fails(*command, "x" * 7000))
    assert zubda.json(*command[:-1], ram, "x" * 7000)["peak_rss_bytes"] <= ram


def test_a_long_text_counts_in_the_minimum(zubda, tmp_path):
    model = tiny.write_model(tmp_path / "model")
    (tmp_path / "long.txt").write_text(tiny.TEXT * 9000, encoding="utf-8")
    command = ["eval", model, "--text", tmp_path / "long.txt", "--context", 16, "--chunks", 1]
    ram = named_minimum(zubda.fails(*command, "--ram", "40M"))
    assert zubda.json(*command, "--ram", ram)["peak_rss_bytes"] <= ram


def test_a_prompt_that_fills_the_room_still_goes_in_large_batches(zubda, minimum, tmp_path):
    model, trace = tiny.write_model(tmp_path / "model", max_position_embeddings=1024), tmp_path / "trace.json"
    flags = ["--context", 1000, "--sequences", 24, "--kv", "f32"]
    ram = minimum(model, *flags) + 9_000_000
    rounds = ["--prompt-tokens", 1000, "--new-tokens", 0, "--repeats", 1, "--batch", 65536, "--trace", trace]
    assert zubda.json("bench", model, "--ram", ram, *flags, *rounds)["peak_rss_bytes"] <= ram
    batches = [
        e["args"]["tokens"] for e in json.loads(trace.read_text())["traceEvents"] if e["name"] == "embed"
    ]
    assert batches[1] > 2000


def test_the_advice_is_a_command_that_runs(zubda, models, minimum, tmp_path):
    model = tmp_path / "it's $HOME"
    model.symlink_to(models / "dense")
    plan = zubda.json("plan", model, "--ram", minimum(model) + 20_000_000)
    words = [shlex.split(advice["command"]) for advice in plan["advice"]]
    assert words and all(w[1] in ("pack", "quantize") and w[2] == str(model) for w in words)
    assert zubda.json("plan", model, "--ram", "1G")["advice"] == []


def test_the_trace_has_the_reads_and_the_steps(zubda, models, minimum, tmp_path):
    model, trace = models / "experts packed", tmp_path / "trace.json"
    zubda.json("bench", model, "--ram", minimum(model) + 15_000_000, *SHORT, "--trace", trace)
    events = json.loads(trace.read_text())["traceEvents"]
    begun, ended = ({e["id"]: e["ts"] for e in events if e["ph"] == phase} for phase in "be")
    assert begun and begun.keys() == ended.keys() and all(begun[i] <= ended[i] for i in begun)
    steps = {e["name"] for e in events if e["ph"] == "X"}
    assert steps >= {"embed", "attention", "route", "choice", "experts", "head"}
    assert "overwrite" in zubda.fails("bench", model, "--trace", model / "config.json", status=2)


@pytest.mark.parametrize(("kv", "bound"), [("q8", 2e-3), ("q4", 0.2)])
@pytest.mark.parametrize("case", ["llama", "mistral", "deepseek-v3", "gpt-oss", "glm5"])
def test_the_smaller_caches(zubda, tmp_path, case, kv, bound):
    model = tiny.write_model(tmp_path / "model", case)
    ways = [[], ["--batch", 1], ["--batch", 7, "--threads", 3], ["--isa", "portable"]]
    results = [evaluate(zubda, model, tiny.TEXT, tmp_path, tiny.CONTEXT, "--kv", kv, *way) for way in ways]
    assert len({report["logits_hash"] for report, _ in results}) == 1
    exact = evaluate(zubda, model, tiny.TEXT, tmp_path, tiny.CONTEXT, "--kv", "f32")[1]
    assert 0 < np.median(kl_divergence(exact, results[0][1])) < bound


@pytest.mark.parametrize("flag", ["--trace", "--save-logits"])
def test_an_output_replaces_no_file_of_the_model(zubda, models, tmp_path, flag):
    model = tiny.write_model(tmp_path)
    (model / "merges.txt").write_text("kept")
    (model / "out").mkdir()
    (model / "out/link").symlink_to(model / "merges.txt")
    command = ["eval", model, "--text", models / "text.txt", "--context", 8, flag, model / "out/link"]
    assert "overwrite" in zubda.fails(*command, status=2)
    assert (model / "merges.txt").read_text() == "kept"


@pytest.mark.parametrize("size", ["", "lots", "-1G", "0"])
def test_a_budget_that_is_no_size(zubda, models, size):
    assert "--ram" in zubda.fails("plan", models / "dense", f"--ram={size}", status=2)
