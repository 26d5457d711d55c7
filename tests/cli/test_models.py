"""list, pull, show and rm, and plan before a download, against a hub on loopback."""

import hashlib
import json
import os
import random
import time
from pathlib import Path

import gguf_models
import pexpect
import pytest
import tiny_models as tiny
from gguf import GGMLQuantizationType as Type
from mock_hub import MODEL, MockHub
from tensor_files import as_tensor

ASK = ["Hi", "--max-tokens", 5]


class Machine:
    def __init__(self, zubda, home, hub):
        self.zubda, self.home, self.hub = zubda, home, hub
        self.repository = home / "hub" / "models--acme--tiny"
        self.env = {
            "HOME": home,
            "HF_HUB_CACHE": home / "hub",
            "HF_ENDPOINT": hub.url,
            "OLLAMA_MODELS": home / "ollama",
        }
        self.env = {name: str(value) for name, value in self.env.items()} | {
            "XDG_DATA_HOME": "",
            "XDG_STATE_HOME": "",
        }

    def json(self, *words):
        return self.zubda.json(*words, env=self.env)

    def fails(self, *words, status=1):
        return self.zubda.fails(*words, env=self.env, status=status)

    def listed(self, *flags):
        return {model["name"]: model for model in self.json("list", *flags)["models"]}

    def files(self):
        return {path for path in self.home.rglob("*") if path.is_symlink() or path.is_file()}

    def add_to_ollama(self, name, **layers):
        (self.home / "ollama" / "blobs").mkdir(parents=True, exist_ok=True)
        listed = []
        for kind, data in layers.items():
            digest = hashlib.sha256(data).hexdigest()
            (self.home / "ollama" / "blobs" / f"sha256-{digest}").write_bytes(data)
            listed.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"})
        (folder := self.home / "ollama/manifests/registry.ollama.ai/library" / name).mkdir(parents=True)
        (folder / "latest").write_text(json.dumps({"layers": listed}))


@pytest.fixture
def machine(zubda, tmp_path):
    (tmp_path / "home").mkdir()
    with MockHub() as hub:
        yield Machine(zubda, tmp_path / "home", hub)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """With 9 MB of weights, most of which its config ignores."""
    tensors = tiny.random_tensors("llama")
    noise = as_tensor(tiny.random_values("noise", (4096, 1100)))
    return tiny.write_model(
        tmp_path_factory.mktemp("model"), tensors=tensors | {"model.rotary_emb.inv_freq": noise}
    )


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory):
    root = tmp_path_factory.mktemp("ggufs")
    model = gguf_models.make_model(root / "source", "llama", wide=True)
    kinds = {"Q4_0": Type.Q4_0, "Q8_0": Type.Q8_0, "BF16": Type.BF16}
    return {
        f"tiny-{tag}.gguf": model.write(root / f"{tag}.gguf", lambda *_, kind=kind: kind).read_bytes()
        for tag, kind in kinds.items()
    }


def test_a_revision_is_listed_by_a_name_that_runs(machine, checkpoint):
    machine.hub.publish(contents(checkpoint), ref="v2")
    machine.json("pull", f"{MODEL}@v2")
    assert {name: model["family"] for name, model in machine.listed().items()} == {f"{MODEL}@v2": "llama"}


def test_pull_uses_several_connections_and_resumes(machine, checkpoint):
    files = contents(checkpoint)
    weights = files["model.safetensors"]
    machine.hub.publish(files)
    (machine.repository / "blobs").mkdir(parents=True)
    (machine.repository / "blobs" / f"{hashlib.sha256(weights).hexdigest()}.incomplete").write_bytes(
        weights[:3_000_000]
    )
    assert machine.listed()[MODEL]["fits"] == "incomplete"
    under_way, most = [], []

    def slowly(exchange, content):
        under_way.append(1)
        time.sleep(random.uniform(0.1, 0.2))
        most.append(len(under_way))
        under_way.pop()
        exchange.reply_range(content, cut_at=500 if len(most) == 3 else None)

    machine.hub.faults["model.safetensors"] = [slowly] * 20
    path = machine.json("pull", MODEL)["path"]
    starts = [int(request.range[6:].split("-")[0]) for request in machine.hub.cdn.requests[1:]]
    assert contents(machine.home / path) == files and max(most) > 2 and min(starts) == 3_000_000

    machine.hub.publish(files | {"generation_config.json": b'{"max_new_tokens": 2}'})
    assert (
        machine.json("pull", MODEL)["path"] != path and len(machine.json("run", MODEL, "Hi")["tokens"]) == 2
    )


def test_pull_from_a_server_that_ignores_ranges(machine, checkpoint):
    machine.hub.publish(contents(checkpoint))
    machine.hub.faults["model.safetensors"] = [lambda exchange, content: exchange.reply(200, content)] * 20
    assert contents(machine.home / machine.json("pull", MODEL)["path"]) == contents(checkpoint)
    assert len(machine.hub.cdn.requests) == 2


def test_pull_packed(machine, zubda, checkpoint):
    machine.hub.publish(contents(checkpoint))
    pulled = machine.json("pull", MODEL, "--pack")
    assert pulled["size_bytes"] < 0.75 * (checkpoint / "model.safetensors").stat().st_size
    assert [(model["format"], model["fits"]) for model in machine.json("list")["models"]] == [
        ("packed BF16", "yes")
    ]
    machine.hub.requests.clear()
    assert machine.json("run", MODEL, *ASK)["tokens"] == zubda.json("run", checkpoint, *ASK)["tokens"]
    assert (
        machine.hub.requests == []
        and machine.json("rm", MODEL, "--yes")["freed_bytes"] > pulled["size_bytes"]
    )
    assert machine.listed() == {}


def test_a_packed_copy_is_downloaded_again_only_if_it_differs(machine, checkpoint):
    def downloads_weights():
        machine.hub.cdn.requests.clear()
        folder = Path(machine.json("pull", MODEL, "--pack")["path"])
        assert (folder / "config.json").read_bytes() == files["config.json"]
        return folder, any(
            not request.range or request.range.endswith("-") or int(request.range.split("-")[1]) > 100_000
            for request in machine.hub.cdn.requests
        )

    machine.hub.publish(files := contents(checkpoint))
    assert downloads_weights()[1]
    folder, again = downloads_weights()
    assert not again
    (folder / "config.json").unlink()
    assert downloads_weights()[1]
    for name, change in {
        "config.json": lambda data: data + b" ",
        "model.safetensors": lambda data: data[:-2] + b"\1\1",
    }.items():
        machine.hub.publish(files := files | {name: change(files[name])})
        assert downloads_weights()[1] and not downloads_weights()[1]
    machine.hub.publish(files | {"generation_config.json": b"{}"})
    assert (downloads_weights()[0] / "generation_config.json").exists()
    machine.hub.publish(files)
    assert not (downloads_weights()[0] / "generation_config.json").exists()


@pytest.mark.budget
def test_what_runs_with_a_short_context_is_not_listed_as_too_large(zubda):
    """The KV cache of 4,096 tokens would take 94 MB."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert zubda.json("run", name, *ASK, "--ram", "100M")["tokens"]
    listed = zubda.json("list", "--ram", "100M")["models"]
    assert [model["fits"] for model in listed if model["name"] == name] == ["streams"]


def test_plan_and_show_read_only_headers(machine, zubda, checkpoint):
    machine.hub.publish(contents(checkpoint))
    remote, local = (machine.json("plan", name, "--ram", "1G") for name in (MODEL, checkpoint))
    for key in ("minimum_ram_bytes", "context", "kv_bytes", "weight_bytes"):
        assert remote[key] == local[key]
    assert (
        remote["download_bytes"] == (checkpoint / "model.safetensors").stat().st_size
        and remote["predicted_decode_tokens_per_s"] > 0
    )
    shown = machine.json("show", MODEL)
    assert shown == machine.json("show", checkpoint) | {"name": MODEL, "path": None}
    assert (shown["family"], shown["context"], shown["abilities"]) == ("llama", 512, ["completion", "chat"])
    assert zubda("show", MODEL, "--template", env=machine.env).stdout == tiny.TEMPLATE
    assert max(int(request.range.split("-")[1]) for request in machine.hub.cdn.requests) < 100_000
    assert sum(path.stat().st_size for path in machine.files()) < 100_000 and not machine.listed()


def test_plan_compares_gguf_files(machine, ggufs):
    machine.hub.publish(ggufs)
    plan = machine.json("plan", MODEL)
    assert [(file["tag"], file["size_bytes"]) for file in plan["files"]] == [
        (name[5:-5], len(data)) for name, data in ggufs.items()
    ]
    speeds = [file["predicted_decode_tokens_per_s"] for file in plan["files"]]
    assert plan["recommended_tag"] == "Q8_0" and speeds == sorted(speeds, reverse=True)
    assert not list(machine.repository.glob("blobs/*"))


def test_pull_brings_the_projector(machine, ggufs):
    machine.hub.publish(ggufs | {"mmproj-F32.gguf": b"wide", "mmproj-F16.gguf": b"narrow"})
    machine.json("pull", f"{MODEL}:Q4_0")
    assert {path.name for path in machine.repository.glob("snapshots/*/*")} == {
        "tiny-Q4_0.gguf",
        "mmproj-F16.gguf",
    }
    assert machine.json("rm", f"{MODEL}:Q4_0", "--yes")["freed_bytes"] == len(
        ggufs["tiny-Q4_0.gguf"] + b"narrow"
    )
    assert not machine.listed()


def test_other_programs_models_are_listed_and_run_in_place(machine, zubda, ggufs, tmp_path):
    weights = ggufs["tiny-Q8_0.gguf"]
    (tmp_path / "plain.gguf").write_bytes(weights)
    machine.add_to_ollama(
        "pirate",
        model=weights,
        template=b"{{ .Prompt }}",
        system=b"Be a pirate.",
        params=b'{"temperature": 1.5, "seed": 7}',
    )
    machine.add_to_ollama("broken", model=b"GGUF and no more")
    (studio := machine.home / ".lmstudio/models/maker/small-GGUF").mkdir(parents=True)
    (studio / "small-Q8_0.gguf").write_bytes(weights)
    before = machine.files()
    for path in before:
        os.utime(path, (1e9, 1e9))
    listed = machine.listed()
    assert {name: model["store"] for name, model in listed.items()} == {
        "pirate:latest": "Ollama",
        "broken:latest": "Ollama",
        "maker/small-GGUF:Q8_0": "LM Studio",
    }
    facts = [listed["pirate:latest"][key] for key in ("size_bytes", "format", "family", "fits", "last_used")]
    assert facts == [len(weights), "GGUF Q8_0", "llama", "yes", "2001-09-09T01:46:40Z"]
    assert listed["broken:latest"]["fits"] == "cannot run" and listed["broken:latest"]["problem"]
    assert machine.listed("--ram", "20M")["pirate:latest"]["fits"] == "no"

    spelt = ["--system", "Be a pirate.", "--temperature", 1.5, "--seed", 7]
    assert (
        machine.json("run", "pirate", *ASK)["tokens"]
        == zubda.json("run", tmp_path / "plain.gguf", *ASK, *spelt)["tokens"]
    )
    assert (
        next(iter(machine.listed())) == "pirate:latest"
        and machine.json("show", "pirate")["system"] == "Be a pirate."
    )
    assert (
        machine.json("run", "maker/small-GGUF:Q8_0", *ASK)["tokens"]
        == zubda.json("run", tmp_path / "plain.gguf", *ASK)["tokens"]
    )
    assert machine.json("show", "pirate")["sampling"]["temperature"] == 1.5
    assert "TEMPLATE" in zubda("run", "pirate", *ASK, env=machine.env).stderr
    assert "ollama rm pirate:latest" in machine.fails("rm", "pirate", "--yes")
    assert "LM Studio" in machine.fails("rm", "maker/small-GGUF:Q8_0", "--yes")
    assert machine.hub.requests == [] and before < machine.files()


def test_rm_asks_first(machine, zubda, checkpoint):
    machine.hub.publish(contents(checkpoint))
    machine.json("pull", MODEL)
    assert "--yes" in machine.fails("rm", MODEL, status=2)
    assert "not a downloaded model" in machine.fails("rm", MODEL, "acme/other", "--yes")
    for answer, status in {"": 1, "y": 0}.items():
        assert MODEL in machine.listed()
        child = pexpect.spawn(str(zubda.path), ["rm", MODEL], env=os.environ | machine.env, encoding="utf-8")
        child.expect(r"Remove acme/tiny \(9\.\d+ MB\)\?[\s\S]*N\] ")
        child.sendline(answer)
        child.expect(pexpect.EOF)
        assert child.wait() == status
    assert machine.listed() == {}


def test_rm_touches_nothing_else(machine, ggufs):
    machine.hub.publish(ggufs | {"twin-Q5_0.gguf": ggufs["tiny-Q4_0.gguf"]})
    for tag in ("Q4_0", "Q5_0", "Q8_0"):
        machine.json("pull", f"{MODEL}:{tag}")
    (mine := machine.home / "mine").mkdir()
    (mine / "a-Q6_K.gguf").write_bytes(ggufs["tiny-BF16.gguf"])
    snapshot = next(machine.repository.glob("snapshots/*"))
    (snapshot / "b-Q6_K.gguf").symlink_to(mine / "a-Q6_K.gguf")
    (snapshot / "elsewhere").symlink_to(mine)
    (neighbour := machine.home / "hub" / "models--acme--tiny-2").mkdir()
    (neighbour / "file").write_text("Kept.")

    for name in (
        mine,
        mine / "a-Q6_K.gguf",
        "acme/..",
        "acme/tiny/../tiny-2",
        f"{MODEL}:../../x",
        f"{MODEL}:Q4",
    ):
        before = machine.files()
        assert "not a downloaded model" in machine.fails("rm", name, "--yes") and machine.files() == before
    freed = [machine.json("rm", f"{MODEL}:{tag}", "--yes")["freed_bytes"] for tag in ("q6_k", "Q4_0", "Q8_0")]
    assert (
        freed == [0, 0, len(ggufs["tiny-Q8_0.gguf"])] and machine.json("run", f"{MODEL}:Q5_0", *ASK)["tokens"]
    )
    machine.json("rm", MODEL, "--yes")
    assert (
        not machine.repository.exists() and (mine / "a-Q6_K.gguf").exists() and (neighbour / "file").exists()
    )
