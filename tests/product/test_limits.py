"""Input beyond the limits, and at ten times the usual size. With -s, each prints its time."""

import json
import re
import shutil
import struct
import subprocess
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import Server
from tensor_files import Tensor, write_tensors

MEMORY_CAP = 300 * 10**6
MIB = 1 << 20
RUN, CLASSIFY = "run llama Hello --max-tokens 1", "classify distilbert"
SCHEMA = RUN + " --schema input"


def edited(**changes):
    return lambda old: json.dumps(json.loads(old) | changes)


def nested(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


def added_token(old):
    tokenizer = json.loads(old)
    tokenizer["added_tokens"][2]["content"] = "a" * 1025
    return json.dumps(tokenizer)


def splitting(regex):
    return edited(
        pre_tokenizer={"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    )


# The file; its content, its size, or a change to it; the command; and what the refusal must say.
BEYOND = {
    "header": ("llama/model.safetensors", struct.pack("<Q", 10**8 + 1) + b"{", RUN, "header"),
    "json size": ("llama/config.json", 256 * MIB + 1, RUN, "limit"),
    "json depth": ("llama/config.json", "[" * 10**7, RUN, "128 levels"),
    "layers": ("llama/config.json", edited(num_hidden_layers=1025), RUN, "num_hidden_layers"),
    "heads": ("llama/config.json", edited(num_attention_heads=1025), RUN, "num_attention_heads"),
    "width": ("llama/config.json", edited(hidden_size=2**18 + 1), RUN, "hidden_size"),
    "vocabulary": ("llama/config.json", edited(vocab_size=2**22 + 1), RUN, "vocab_size"),
    "experts": (
        "llama/config.json",
        edited(model_type="mixtral", architectures=["MixtralForCausalLM"], num_local_experts=4097),
        RUN,
        "num_local_experts",
    ),
    "folder depth": ("llama/" + "a/" * 17 + "file", "", "inspect llama", "16"),
    "tokenizer size": ("llama/tokenizer.json", 256 * MIB + 1, RUN, "limit"),
    "token id": (
        "llama/tokenizer.json",
        edited(model={"type": "BPE", "vocab": {"a": 2**22}, "merges": []}),
        RUN,
        "4194303",
    ),
    "added token": ("llama/tokenizer.json", added_token, RUN, "1024"),
    "regex": ("llama/tokenizer.json", splitting("a" * 16385), RUN, "Regex"),
    "steps": (
        "llama/tokenizer.json",
        edited(normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}] * 33}),
        RUN,
        "32",
    ),
    "template size": ("llama/chat_template.jinja", MIB + 1, RUN, "limit"),
    "template depth": ("llama/chat_template.jinja", "{{" + "(" * 500_000 + "}}", RUN, "200"),
    "template recursion": (
        "llama/chat_template.jinja",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        RUN,
        "400",
    ),
    "template steps": (
        "llama/chat_template.jinja",
        "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        RUN,
        "chat_template.jinja",
    ),
    "template memory": ("llama/chat_template.jinja", "{{ 'a' * 2000000000 }}", RUN, "chat_template.jinja"),
    "range": ("llama/chat_template.jinja", "{{ range(100001) }}", RUN, "range"),
    "schema size": ("input", MIB + 1, SCHEMA, "limit"),
    "schema members": (
        "input",
        json.dumps({"type": "object", "properties": dict.fromkeys(range(2001), {})}),
        SCHEMA,
        "2000",
    ),
    "schema states": (
        "input",
        json.dumps({"type": "string", "pattern": "^((a{900}){900}){900}$"}),
        SCHEMA,
        "input",
    ),
    "pattern size": ("input", json.dumps({"type": "string", "pattern": "a" * 4097}), SCHEMA, "pattern"),
    "pattern depth": (
        "input",
        json.dumps({"type": "string", "pattern": nested(33, "({})".format, "a")}),
        SCHEMA,
        "pattern",
    ),
    "prompt": ("stdin", 64 * MIB + 1, "run llama", "limit"),
    "context": ("stdin", "sheep " * 500_000, "run llama", "context holds 512"),
    "text": ("input", 1024 * MIB + 1, "tokenize llama --file input", "limit"),
    "calibration": (
        "input",
        256 * MIB + 1,
        "quantize llama --max-size 120k --data input --cache . -o out",
        "limit",
    ),
    "examples": ("input.csv", 1024 * MIB + 1, CLASSIFY + " input.csv", "more than [0-9.]+ [MG]B"),
    "columns": ("input.csv", "text" + "," * 10**7 + "\n", CLASSIFY + " input.csv", "16384"),
    "example depth": ("input/" + "a/" * 33 + "file.txt", "a", CLASSIFY + " input", "32"),
    "picture size": ("input.png", 1024 * MIB + 1, "classify vit input.png", "input.png"),
    "picture side": ("input.png", png_header(65536, 1), "classify vit input.png", "65,?535"),
    "pixels": ("input.png", png_header(16000, 16000), "classify vit input.png", "250"),
    "trace": ("input", 2 * 10**9 + 1, "balance input --ranks 2", "input"),
    "plan size": ("input.toml", MIB + 1, "compare input.toml", "limit"),
    "plan line": ("input.toml", "a = " + "[" * 4097, "compare input.toml", "4,?096"),
    "contenders": (
        "input.toml",
        "".join(f'[[command]]\nname = "{n}"\nrun = "true"\n' for n in range(257)),
        "compare input.toml",
        "256",
    ),
    "meter's table": ("input.csv", 256 * MIB + 1, "meter --output input.csv -- true", "limit"),
}


@pytest.mark.parametrize("case", BEYOND)
def test_input_beyond_a_limit_is_refused_under_a_memory_cap(zubda, tiny, tmp_path, case):
    name, content, command, named = BEYOND[case]
    for model in ("llama", "distilbert", "vit"):
        shutil.copytree(tiny(model), tmp_path / model)
    file = tmp_path / name
    file.parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "stdin").touch()
    content = content(file.read_text()) if callable(content) else content
    with file.open("wb") as out:
        out.truncate(content) if isinstance(content, int) else out.write(
            content if isinstance(content, bytes) else content.encode()
        )

    start = time.perf_counter()
    with (tmp_path / "stdin").open() as stdin:
        done = subprocess.run(
            ["prlimit", f"--data={MEMORY_CAP}", zubda.path, *command.split()],
            cwd=tmp_path,
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
    print(f"{case}: {time.perf_counter() - start:.2f} s")
    assert (
        done.returncode in (1, 2) and re.search(named, done.stderr) and "out of memory" not in done.stderr
    ), done.stderr


def grow(title, usual, measure):
    """The growth of peak memory, in bytes for each thing added, from `usual` to ten times that."""
    (short, small), (long, large) = measure(usual), measure(10 * usual)
    print(f"{title}, from {usual}: {short:.2f} to {long:.2f} s, {small / 1e6:.0f} to {large / 1e6:.0f} MB")
    return (large - small) / (9 * usual)


def cost(zubda, *words, stdin=b""):
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%e %M", zubda.path, *map(str, words)], input=stdin, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    seconds, kibibytes = done.stderr.split()[-2:]
    return float(seconds), int(kibibytes) * 1024


def test_a_longer_prompt_takes_only_its_cache(zubda):
    words = ["run", "HuggingFaceTB/SmolLM2-135M-Instruct", "--raw", "--max-tokens=1", "--batch=256"]
    cached_bytes = 30 * 2 * 3 * 64 * 2  # Layers, keys and values, heads, width, F16.
    assert (
        grow("Prompt tokens", 300, lambda count: cost(zubda, *words, stdin=b" sheep" * count))
        < 1.5 * cached_bytes
    )


def test_more_tensors_take_only_their_index(zubda, tmp_path):
    def pack(count):
        file = tmp_path / f"{count}.safetensors"
        write_tensors(file, {f"layers.{n}.weight": Tensor("BF16", [4, 8], bytes(64)) for n in range(count)})
        return cost(zubda, "pack", file, "-o", tmp_path / str(count))

    assert grow("Tensors", 10_000, pack) < 2000


def test_more_rows_take_only_their_text(zubda, tiny, tmp_path):
    def score(count):
        (tmp_path / "rows.csv").write_text(
            "text,label\n" + "".join(f"the ferry {n},{n % 5}\n" for n in range(count))
        )
        return cost(zubda, "eval", tiny("distilbert"), "--data", tmp_path / "rows.csv")

    assert grow("Rows", 2000, score) < 1000


def test_more_clients_take_only_their_connections(zubda, tiny):
    def serve(count):
        with Server(zubda.path, tiny("llama")) as server, ThreadPoolExecutor(count) as pool:
            start = time.perf_counter()
            asking = [
                pool.submit(
                    server.post,
                    "/v1/completions",
                    prompt=f"{n} sheep",
                    max_tokens=400,
                    logit_bias={"257": -100},
                )
                for n in range(count)
            ]
            assert all(reply.result()["usage"]["completion_tokens"] == 400 for reply in asking)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return time.perf_counter() - start, int(status.split("VmHWM:")[1].split()[0]) * 1024

    assert grow("Clients", 8, serve) < 500_000
