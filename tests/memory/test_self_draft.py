"""A model that drafts for itself gives its own tokens, within its budget, whatever happens to the copy."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models as tiny
from servers import Server

pytestmark = pytest.mark.budget
ASK = ["--raw", tiny.TEXT[:60], "--max-tokens", 40]
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "zubda"


@pytest.mark.parametrize(
    "case",
    [
        "llama-biased",
        "gpt2",
        "gemma3",
        "phi3-long",
        "deepseek-v3",
        "gpt-oss",
        "gemma4",
        "glm5",
        "qwen3.5",
        "qwen4",
    ],
)
def test_families_with_trees_and_without(zubda, tmp_path, case):
    model = tiny.write_model(tmp_path / "model", case)
    for sampling in (["--repeat-penalty", 1.3], ["--temperature", 1.5, "--seed", 2, "--top-p", 0.9]):
        drafted, plain = (
            zubda.json("run", model, *ASK, *sampling, "--speculate", how) for how in ("self", "off")
        )
        assert drafted["tokens"] == plain["tokens"]
        assert drafted["guessed_tokens"] >= len(plain["tokens"]) // 3


def test_real_weights_that_stream(zubda, hub_folder):
    command = ["run", hub_folder(REAL), "Explain how a canal lock lifts a boat.", "--max-tokens", 48]
    drafted = zubda.json(*command, "--ram", "190M", "--context", 256, "--speculate", "self")
    assert drafted["tokens"] == zubda.json(*command, "--speculate", "off")["tokens"]
    assert drafted["guessed_tokens"] > 36 and drafted["disk_bytes_per_token"] > 0
    assert drafted["peak_rss_bytes"] <= 190e6


def test_a_stale_or_damaged_copy_is_made_again(zubda, tmp_path, cache):
    model = tiny.write_model(tmp_path / "model")
    expected = zubda.json("run", model, *ASK, "--speculate", "off")["text"]

    def notes():
        done = zubda("run", model, *ASK, "--speculate", "self")
        assert done.returncode == 0 and done.stdout.strip() == expected.strip(), done.stderr
        return done.stderr

    assert "is kept in" in notes() and "is kept in" not in notes()
    (kept,) = cache.glob("*/draft")
    whole = kept.read_bytes()
    middle = len(whole) // 2
    for damaged in (
        whole[:middle] + bytes(64 * [7]) + whole[middle + 64 :],
        whole[:middle],
        whole[:-1],
        b"\xff" * 99,
        b"",
    ):
        kept.write_bytes(damaged)
        assert "is kept in" in notes() and kept.read_bytes() == whole
    os.utime(model / "model.safetensors", (1, 1))
    assert "Making a" in notes()
    assert zubda.json("cache", "--clear")["removed_bytes"] == 2 * len(whole)

    shutil.rmtree(cache)
    cache.write_text("not a folder")
    assert "is not kept" in notes()


def test_a_copy_never_drives_out_the_work_of_quantize(zubda, tmp_path, cache):
    work = cache / ("0" * 16) / "training"
    work.parent.mkdir(parents=True)
    work.write_bytes(bytes(2_000_000))
    done = zubda(
        "run",
        tiny.write_model(tmp_path / "model"),
        *ASK,
        "--speculate",
        "self",
        env={"ZUBDA_CACHE_SIZE": "1M"},
    )
    assert done.returncode == 0 and "is not kept" in done.stderr and work.exists()


def smallest_drafting_server(zubda, model, *flags):
    for ram in range(60, 300, 4):
        try:
            return Server(zubda.path, model, *flags, "--speculate", "self", "--ram", f"{ram}M")
        except AssertionError as refusal:
            assert "--ram" in str(refusal)
    raise AssertionError("no budget holds a copy")


def test_the_copy_gives_way_to_a_long_context_and_comes_back(zubda, models, tmp_path):
    model = shutil.copytree(models / "dense", tmp_path / "model")
    config = model / "config.json"
    config.write_text(
        config.read_text().replace('"max_position_embeddings": 512', '"max_position_embeddings": 8192')
    )
    flags = ["--kv", "f32", "--context", 8192]
    prompts = [tiny.TEXT[:50], tiny.TEXT[:50] + "?" * 6000, tiny.TEXT[:50] + "!"]

    def ask(server, prompt):
        before = server.metrics()["guessed_tokens_total"]
        reply = server.post("/v1/completions", prompt=prompt, max_tokens=24, temperature=2, seed=1)
        return reply["choices"][0]["text"], server.metrics()["guessed_tokens_total"] - before

    with Server(zubda.path, model, *flags, "--speculate", "off") as server:
        expected = [ask(server, prompt)[0] for prompt in prompts]
    with smallest_drafting_server(zubda, model, *flags) as server:
        texts, guessed = zip(*(ask(server, prompt) for prompt in prompts), strict=True)
    assert list(texts) == expected
    assert guessed[1] < 4 < min(guessed[0], guessed[2])


def test_several_clients_share_the_passes(zubda, tmp_path):
    model, answers = tiny.write_model(tmp_path / "model"), []
    for how in ("off", "self"):
        with Server(zubda.path, model, "--speculate", how) as server, ThreadPoolExecutor(6) as clients:
            request = {"max_tokens": 80, "temperature": 1, "seed": 1, "n": 2}
            asked = [
                clients.submit(server.post, "/v1/completions", prompt=tiny.TEXT[: 20 * n], **request)
                for n in range(1, 7)
            ]
            answers.append([each.result()["choices"] for each in asked])
            assert (server.metrics()["guessed_tokens_total"] > 100) == (how == "self")
    assert answers[0] == answers[1]


def test_what_cannot_draft_says_so(zubda, models):
    assert "--speculate self needs 16-bit or GGUF weights;" in zubda.fails(
        "run", models / "experts quantized", "a", "--speculate", "self"
    )
    assert "leave out one" in zubda.fails(
        "run", models / "dense", "a", "--speculate", "self", "--draft", "b", status=2
    )
