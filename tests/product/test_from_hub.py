"""pack and quantize straight from the hub, shard by shard."""

import os
import resource
import signal
import subprocess

import pytest
import quantized_models
import tiny_models as tiny
from mock_hub import MODEL, is_large
from tensor_files import write_shards, write_tensors

SHARDS = [f"model-{number:05}-of-00004.safetensors" for number in range(1, 5)]
PACK = ["pack"]
QUANTIZE = ["quantize", "--method", "dynamic", "--max-size", "110K"]


def cut_up(folder, tensors):
    """Neighbouring tensors go to different shards, which is the hardest case."""
    (folder / "model.safetensors").unlink()
    write_shards(folder, tensors, len(SHARDS))
    return folder


def write_sharded(folder, case="qwen3"):
    return cut_up(tiny.write_model(folder, case), tiny.random_tensors(case))


def publish(hub, folder):
    hub.publish({file.name: file.read_bytes() for file in sorted(folder.iterdir())})
    return folder


def weights(folder):
    return (folder / "zubda.safetensors").read_bytes()


def fetched(hub):
    """The shards that were asked for to their end, which a look at a header or a tensor never is."""
    return [r.path.split("/")[-1] for r in hub.cdn.requests if not r.range or r.range.endswith("-")]


def on_fetch(hub, name, action):
    """`action` answers the first download of a whole shard."""

    def answer(exchange, content):
        if exchange.headers["Range"]:
            hub.faults[name] = [answer]
            return exchange.reply_range(content)
        return action(exchange, content)

    hub.faults[name] = [answer]


def refuse(exchange, _):
    exchange.reply(404)


@pytest.fixture
def model(hub, tmp_path):
    return publish(hub, write_sharded(tmp_path / "model"))


@pytest.fixture
def expected(zubda, model, tmp_path):
    def write(command):
        zubda.json(*command, model, "-o", tmp_path / "expected")
        return weights(tmp_path / "expected")

    return write


@pytest.mark.parametrize("command", [PACK, [*PACK, "--archive"], QUANTIZE])
def test_one_shard_at_a_time_gives_the_same_file(zubda, hub, expected, tmp_path, command):
    held = []

    def count(exchange, content):
        held.append(len(list(tmp_path.rglob("*.shard"))))
        exchange.reply_range(content)

    for name in SHARDS:
        on_fetch(hub, name, count)
    zubda.json(*command, MODEL, "-o", tmp_path / "out")
    assert weights(tmp_path / "out") == expected(command)
    assert held == [1] * len(SHARDS) and fetched(hub) == SHARDS
    assert not list(tmp_path.rglob("*.zubda-partial"))
    assert not any(is_large(file.name) for file in tmp_path.glob("models--*/**/*"))
    zubda.json("run", tmp_path / "out", "Hello", "--max-tokens", 1)


@pytest.mark.parametrize("case", ["granite-moe", "gemma4", "qwen3.5-moe", "gpt2"])
def test_quality_on_a_text_is_that_after_a_download(zubda, hub, prose, tmp_path, case):
    folder = publish(hub, write_sharded(tmp_path / "model", case))
    size = sum((folder / name).stat().st_size for name in SHARDS) * 3 // 4
    command = ["quantize", "--method", "dynamic", "--max-size", size, "--data", prose]
    local, remote = (
        zubda.json(*command, each, "-o", tmp_path / f"{n}") for n, each in enumerate([folder, MODEL])
    )
    assert weights(tmp_path / "0") == weights(tmp_path / "1")
    assert remote["kld"] == local["kld"] > 0


def test_without_a_text_no_quality_is_claimed(zubda, model, tmp_path):
    assert zubda.json(*QUANTIZE, MODEL, "-o", tmp_path / "out")["kld"] is None
    assert "--data" in zubda(*QUANTIZE, MODEL, "-o", tmp_path / "again").stdout


@pytest.mark.parametrize("command", [PACK, QUANTIZE])
@pytest.mark.parametrize("mishap", ["refusal", "kill", "interrupt", "full disk"])
def test_no_finished_shard_is_lost(zubda, hub, expected, tmp_path, command, mishap):
    words = [*command, MODEL, "-o", tmp_path / "out"]

    def strike(exchange, content):
        if mishap == "refusal":
            return refuse(exchange, content)
        if mishap == "full disk":
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
            return exchange.reply_range(content)
        os.kill(process.pid, signal.SIGKILL if mishap == "kill" else signal.SIGINT)
        return exchange.reply_range(content, cut_at=1000)

    on_fetch(hub, SHARDS[2], strike)
    process = subprocess.Popen(
        [zubda.path, *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    errors = process.communicate(timeout=120)[1]
    assert process.returncode != 0 and not (tmp_path / "out").exists()
    assert mishap == "kill" or "the same command goes on" in errors
    hub.cdn.requests.clear()
    zubda.json(*words)
    assert fetched(hub) == SHARDS[2:]
    assert weights(tmp_path / "out") == expected(command)
    assert not list(tmp_path.rglob("*.zubda-partial"))


def test_unfinished_work_of_another_kind_needs_force(zubda, hub, expected, tmp_path):
    on_fetch(hub, SHARDS[2], refuse)
    zubda.fails(*PACK, MODEL, "-o", tmp_path / "out")
    assert "--force" in zubda.fails(*QUANTIZE, MODEL, "-o", tmp_path / "out")
    assert "--force" in zubda.fails(*PACK, tmp_path / "model", "-o", tmp_path / "out")
    zubda.json(*QUANTIZE, MODEL, "-o", tmp_path / "out", "--force")
    assert weights(tmp_path / "out") == expected(QUANTIZE)


@pytest.mark.parametrize("name", ["progress", "weights"])
def test_work_that_was_cut_short_is_done_again(zubda, hub, expected, tmp_path, name):
    on_fetch(hub, SHARDS[2], refuse)
    zubda.fails(*PACK, MODEL, "-o", tmp_path / "out")
    os.truncate(tmp_path / ".out.zubda-partial" / "resume" / name, 50)
    zubda.json(*PACK, MODEL, "-o", tmp_path / "out")
    assert weights(tmp_path / "out") == expected(PACK)


@pytest.mark.parametrize("command", [PACK, QUANTIZE])
def test_a_shard_with_the_wrong_hash_is_refused(zubda, hub, model, tmp_path, command):
    def change_the_end(exchange, content):
        hub.faults[SHARDS[1]] = [change_the_end]
        exchange.reply_range(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])

    hub.faults[SHARDS[1]] = [change_the_end]
    assert SHARDS[1] in zubda.fails(*command, MODEL, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_size_that_cannot_be_met_costs_no_shard(zubda, hub, model, tmp_path):
    assert "--max-size" in zubda.fails(*QUANTIZE[:-1], "1K", MODEL, "-o", tmp_path / "out")
    assert fetched(hub) == []


def test_an_index_that_lies_costs_no_shard(zubda, hub, model, tmp_path):
    write_tensors(model / SHARDS[3], {})
    publish(hub, model)
    assert SHARDS[3] in zubda.fails(*PACK, MODEL, "-o", tmp_path / "out")
    assert fetched(hub) == []


def test_shards_in_the_cache_are_used_and_kept(zubda, hub, expected, tmp_path):
    on_fetch(hub, SHARDS[2], refuse)
    zubda.fails("run", MODEL, "Hello")
    hub.cdn.requests.clear()
    zubda.json(*PACK, MODEL, "-o", tmp_path / "out")
    assert fetched(hub) == SHARDS[2:] and weights(tmp_path / "out") == expected(PACK)
    hub.cdn.requests.clear()
    zubda.json("run", MODEL, "Hello", "--max-tokens", 1)
    assert fetched(hub) == SHARDS[2:]


@pytest.mark.parametrize("scheme", ["fp8-blocks", "gptq-ordered", "mxfp4-stacked"])
def test_codes_and_scales_in_different_shards(zubda, hub, tmp_path, scheme):
    checkpoint = quantized_models.Checkpoint(scheme)
    folder = publish(hub, cut_up(checkpoint.write(tmp_path / "model"), checkpoint.tensors))
    zubda.json(*PACK, folder, "-o", tmp_path / "expected")
    zubda.json(*PACK, MODEL, "-o", tmp_path / "out")
    assert weights(tmp_path / "out") == weights(tmp_path / "expected")


@pytest.mark.parametrize("method", ["dynamic", "static"])
def test_the_card_names_a_hub_models_licence(zubda, hub, tmp_path, method):
    (write_sharded(tmp_path / "model") / "README.md").write_text("---\nlicense: mit\n---\n")
    publish(hub, tmp_path / "model")
    flags = ["--method", method, "--max-size", "110K", "--calibration-tokens", 512]
    zubda.json("quantize", MODEL, "-o", tmp_path / "out", *flags)
    assert 'license: "mit"' in (tmp_path / "out" / "MODEL_CARD.md").read_text()
