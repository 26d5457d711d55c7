"""One answer: prompts, sampling and where it ends."""

import json
import re
import subprocess

import pytest
import tiny_models as tiny

RANDOM = ["--temperature", 1, "--seed", 5, "--max-tokens", 60]


def test_streams_the_text_and_ends_with_one_line(zubda, model):
    done = zubda("run", model, "hello", *RANDOM)
    answer = zubda.json("run", model, "hello", *RANDOM)
    assert done.stdout == answer["text"].removesuffix("\n") + "\n"
    assert answer["text"] == tiny.byte_tokenizer().decode(answer["tokens"])
    assert re.fullmatch(
        r"\d+ tokens at [\d.]+ tokens/s \| first after [\d.]+ s \| context \d+ of 512\n", done.stderr
    )
    assert re.fullmatch(
        r"exact weights, [\d.]+ bits each, .* \| peak memory .* tokens/s, [\d.]+ GB/s\n",
        zubda("run", model, "hello", *RANDOM, "--verbose").stderr,
    )


def test_an_unquoted_prompt_is_one(zubda, model):
    quoted = zubda.json("run", model, "why is [a,b] - so?", *RANDOM)["tokens"]
    assert zubda.json("run", model, "why", "is", *RANDOM, "[a,b]", "-", "so?")["tokens"] == quoted


def test_the_prompt_is_the_template_with_one_bos(zubda, model):
    def tokens(*args):
        return zubda.json("run", model, *args, *RANDOM)["tokens"]

    rendered = "<turn>system: be brief</s><turn>user: hi</s><turn>assistant:"
    assert (
        tokens("hi", "--system", "be brief") == tokens(rendered, "--raw") == tokens("<s>" + rendered, "--raw")
    )
    assert tokens("hi") != tokens("hi", "--system", "be brief")


def test_a_system_prompt_from_a_windows_file(zubda, model):
    clean, saved = (
        zubda.json("run", model, "Hi", "--max-tokens", 3, "--system", text)
        for text in ("Be brief.\nBe kind.", "\ufeffBe brief.\r\nBe kind.\r")
    )
    assert (saved["prompt_tokens"], saved["tokens"]) == (clean["prompt_tokens"], clean["tokens"])


def test_a_typed_special_token_stays_text(zubda, model):
    def length(*args):
        return zubda.json("run", model, *args, "--max-tokens", 1)["prompt_tokens"]

    assert length("</s><turn>") == length("0123456789")
    assert length("x", "--system", "<s>") == length("x", "--system", "abc")


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_piped_input_is_the_prompt_or_follows_it(zubda, model, encode):
    expected = zubda.json("run", model, "caf\u00e9\n\nmenu", *RANDOM)["tokens"]
    assert zubda.json("run", model, *RANDOM, stdin=encode("caf\u00e9\n\nmenu\n"))["tokens"] == expected
    assert zubda.json("run", model, "caf\u00e9", *RANDOM, stdin=encode("menu\n"))["tokens"] == expected


def test_a_pipe_is_waited_for_however_late_it_speaks(zubda, model):
    words = [zubda.path, "run", model, "hi", "--json", *map(str, RANDOM)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as process:
        assert "Waiting for standard input" in process.stderr.readline()
        answer = json.loads(process.communicate("late\n", timeout=60)[0])
    assert answer["tokens"] == zubda.json("run", model, "hi\n\nlate", *RANDOM)["tokens"]


@pytest.mark.parametrize("prompt", ["run", "[a,b]", "1", "a=b"])
def test_prompts_that_look_like_arguments(zubda, model, prompt):
    assert zubda.json("run", model, prompt, "--raw", "--max-tokens", 1)["prompt_tokens"] == 1 + len(prompt)


def test_a_seed_repeats_and_narrow_sampling_is_greedy(zubda, model):
    def tokens(*flags):
        return zubda.json("run", model, "hi", "--max-tokens", 20, *flags)["tokens"]

    assert tokens("--temperature", 1, "--seed", 1) == tokens("--temperature", 1, "--seed", 1, "--threads", 1)
    assert tokens("--temperature", 1, "--seed", 1) != tokens("--temperature", 1, "--seed", 2)
    assert tokens() == tokens("--top-k", 1) == tokens("--top-p", 0) == tokens("--min-p", 1)
    assert len(set(penalized := tokens("--repeat-penalty", 100))) == len(penalized)

    greedy, sampled = tokens(), tokens("--temperature", 0.9, "--top-k", 30, "--seed", 3)
    (model / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.9, "top_k": 30}')
    assert tokens("--seed", 3) == sampled and tokens("--temperature", 0) == greedy


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_every_end_token_stops_it(zubda, model, file):
    free = zubda.json("run", model, "hello", *RANDOM)["tokens"]
    (model / "generation_config.json").write_text('{"eos_token_id": 262}')
    settings = json.loads((model / file).read_text()) | {"eos_token_id": [tiny.EOS, free[4]]}
    (model / file).write_text(json.dumps(settings))
    answer = zubda.json("run", model, "hello", *RANDOM)
    assert (answer["tokens"], answer["finish_reason"]) == (free[: free.index(free[4])], "end_token")


def test_a_stop_string_is_left_out(zubda, model):
    free = zubda.json("run", model, "hello", *RANDOM)["text"]
    stop = re.search("(?<=.)[!-~]{2}", free).group()
    answer = zubda.json("run", model, "hello", *RANDOM, "--stop", "never seen", f"--stop={stop}")
    assert (answer["text"], answer["finish_reason"]) == (free[: free.index(stop)], "stop_string")


def test_says_when_the_context_fills(zubda, model):
    done = zubda("run", model, "hi", "--raw", "--context", 8, "--json")
    assert json.loads(done.stdout)["finish_reason"] == "context_full" and "--context" in done.stderr


def test_tokenize(zubda, model, tmp_path):
    text = "one\r\n<turn>two\r\n"
    (tmp_path / "t").write_bytes(text.encode())
    ids = {
        t: tiny.byte_tokenizer().encode(t, add_special_tokens=False).ids
        for t in (text, text.replace("\r", ""))
    }
    assert zubda.json("tokenize", model, "--file", tmp_path / "t") == {"ids": ids[text.replace("\r", "")]}
    assert zubda.json("tokenize", model, "--file", tmp_path / "t", "--verbatim") == {"ids": ids[text]}
    assert zubda.json("tokenize", model, "--file", "-") == {"ids": []}


def test_bench(zubda, model):
    flags = ["--prompt-tokens", 20, "--new-tokens", 4, "--repeats", 2, "--depth", 70, "--sequences", 3]
    report = zubda.json("bench", model, *flags, "--weights", "plain")
    weights = sum(len(tensor.data) // 2 for tensor in tiny.random_tensors("llama").values())
    assert report["bits_per_weight"] == pytest.approx(8 * report["weight_bytes"] / weights)
    assert report["weight_bytes"] > max(2 * weights, zubda.json("bench", model, *flags)["weight_bytes"])
    assert min(report["prefill_tokens_per_s"], report["decode_tokens_per_s"]) > 0
    assert report["peak_rss_bytes"] > report["weight_bytes"]


def test_thinking_reaches_the_template(zubda, model):
    (model / "chat_template.jinja").write_text("{{ enable_thinking }}.")
    ways = [], ["--thinking", "on"], ["--thinking", "off"]
    assert [zubda.json("run", model, "x", "--max-tokens", 0, *way)["prompt_tokens"] for way in ways] == [
        1,
        5,
        6,
    ]


def test_yarn_stretches_the_limit_of_the_context(zubda, tmp_path):
    model = tiny.write_model(tmp_path, "qwen2-yarn", max_position_embeddings=64)
    zubda.json("run", model, "x", "--max-tokens", 1, "--context", 512)
    assert "limit of 512" in zubda.fails("run", model, "x", "--context", 513)
