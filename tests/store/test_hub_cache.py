"""What is downloaded, when the hub is asked, and sharing the cache with huggingface_hub."""

import json

import pytest
from mock_hub import MODEL

INDEX = "model.safetensors.index.json"
SHARDS = {"part 1+.safetensors": b"first", "more/part-2.safetensors": b"second"}


def sharded(model, shards=SHARDS):
    index = json.dumps({"weight_map": {f"t{i}": name for i, name in enumerate(shards)}}).encode()
    return {name: content for name, content in model.items() if name.endswith(".json")} | {INDEX: index}


@pytest.mark.parametrize("redirects", [True, False])
@pytest.mark.parametrize("listed_hashes", [True, False])
def test_downloads_only_what_is_needed_and_only_once(client, hub, model, redirects, listed_hashes):
    hub.redirects = redirects
    if not listed_hashes:
        hub.edit_entry = lambda entry: {"path": entry["path"]}
    assert client.files() == model
    assert sorted(hub.downloads()) == sorted(model)
    hub.requests.clear()
    assert client.resolve() == client.folder / "snapshots" / hub.refs["main"]
    assert client.files(f"{MODEL}@{hub.refs['main']}") == model
    assert hub.requests == [] and client.notes == ""


def test_shards_follow_the_index(client, hub, model):
    hub.publish(sharded(model) | SHARDS | {"consolidated.safetensors": b"copy"})
    assert client.files() == sharded(model) | SHARDS


def test_older_tokenizer_files_and_empty_files(client, hub):
    files = {"vocab.json": b"{}", "merges.txt": b"", "chat_template.jinja": b"{{ x }}"}
    hub.publish(files)
    assert client.files(parts="tokenizer") == files


@pytest.mark.parametrize("name", ["tekken.json", "tiktoken.model"])
def test_a_file_of_ranks_is_fetched_if_there_is_no_tokenizer_json(client, hub, name):
    hub.publish({name: b"ranks", "tokenization_kimi.py": b"code"})
    assert client.files(parts="tokenizer") == {name: b"ranks"}
    hub.publish({name: b"ranks", "tokenizer.json": b"{}"})
    assert client.files(f"{MODEL}@main", parts="tokenizer") == {"tokenizer.json": b"{}"}


def test_tokenizer_then_weights_come_from_one_commit(client, hub, model):
    assert set(client.files(parts="tokenizer")) == set(model) - {"model.safetensors"}
    assert "model.safetensors" in client.error(HF_HUB_OFFLINE=1)
    hub.publish(model | {"model.safetensors": b"newer"})
    assert client.files() == model


def test_a_named_branch_is_refreshed_and_shares_blobs(client, hub, model):
    client.resolve()
    newer = model | {"config.json": b"{}"}
    hub.publish(newer)
    hub.requests.clear()
    assert client.files() == client.files(f"{MODEL}@main", HF_HUB_OFFLINE="yes") == model
    assert client.files(f"{MODEL}@main") == client.files() == newer
    assert hub.downloads() == ["config.json"]


@pytest.mark.parametrize("answer", [(503, b""), (200, b"<html>Sign in to the Wi-Fi")])
def test_refresh_falls_back_with_a_note(client, hub, model, answer):
    client.resolve()
    hub.faults["api"] = [lambda exchange, _: exchange.reply(*answer)]
    assert client.files(f"{MODEL}@main") == model
    assert "using the cached copy" in client.notes


def test_failed_refresh_keeps_the_old_copy(client, hub, model):
    client.resolve()
    hub.publish(model | {"config.json": b"{}", "model.safetensors": b"newer"})
    hub.faults["model.safetensors"] = [lambda exchange, _: exchange.reply(403)]
    assert "HTTP 403" in client.error(f"{MODEL}@main")
    assert client.files(HF_HUB_OFFLINE=1) == model


def test_revision_with_slashes(client, hub, model):
    hub.publish(model | {"config.json": b"{}"}, ref="refs/pr/1")
    assert client.files(f"{MODEL}@refs/pr/1")["config.json"] == b"{}"
    assert (client.folder / "refs/refs/pr/1").read_text() == hub.refs["refs/pr/1"]


@pytest.mark.parametrize("damage", ["unlink", "delete", "cut"])
def test_damaged_snapshot_is_mended(client, hub, model, damage):
    hub.publish(sharded(model) | SHARDS)
    link = client.resolve() / "more/part-2.safetensors"
    if damage == "cut":
        link.write_bytes(b"s")
    else:
        (link if damage == "unlink" else link.resolve()).unlink()
    assert "part-2" in client.error(HF_HUB_OFFLINE=1)
    assert client.files() == sharded(model) | SHARDS


def test_edited_config_is_kept(client):
    (client.resolve() / "config.json").write_text("{}")
    assert client.files()["config.json"] == b"{}"


def test_reference_client_uses_our_download(client, hub, model):
    folder = client.resolve()
    hub.requests.clear()
    hub.cdn.requests.clear()
    output = client.reference(
        "from huggingface_hub import scan_cache_dir\n"
        f"print(snapshot_download(M, allow_patterns={list(model)}, local_files_only=True))\n"
        "print(snapshot_download(M))\n"
        "scan = scan_cache_dir()\n"
        "print(len(scan.repos), scan.warnings)"
    )
    assert output.splitlines() == [str(folder), str(folder), "1 []"]
    fetched = {r.path.partition(f"{folder.name}/")[2] for r in hub.requests + hub.cdn.requests}
    assert fetched - {""} == set(hub.commits[folder.name]) - set(model)


@pytest.mark.parametrize(
    "code", ["snapshot_download(M, allow_patterns=F)", "[hf_hub_download(M, f) for f in F]"]
)
def test_download_by_the_reference_client_needs_no_request(client, hub, model, code):
    client.reference(f"F = {list(model)}\n{code}")
    hub.requests.clear()
    assert client.files() == model
    assert hub.requests == [] and client.notes == ""


def test_snapshot_without_a_listing_is_checked_once(client, hub, model):
    (client.resolve() / "generation_config.json").unlink()
    next((client.folder / "trees").iterdir()).write_text("damaged")
    client.resolve(HF_HUB_OFFLINE=1)
    assert "may lack generation_config.json" in client.notes
    assert client.files() == model
    hub.requests.clear()
    client.resolve()
    assert hub.requests == []


def test_listing_turns_a_doubt_into_an_error(client, hub):
    (client.resolve() / "generation_config.json").resolve().unlink()
    (client.folder / "snapshots" / hub.refs["main"] / "generation_config.json").unlink()
    next((client.folder / "trees").iterdir()).unlink()
    busy = [lambda exchange, _: exchange.reply(503, headers={"Retry-After": 0})] * 8
    hub.faults["generation_config.json"] = busy
    assert "HTTP 503" in client.error()


def test_listing_that_cannot_be_stored_is_only_noted(client, model):
    client.folder.mkdir(parents=True)
    (client.folder / "trees").touch()
    assert client.files() == model
    assert "cannot create" in client.notes


def test_missing_shard_shows_without_a_listing(client, hub, model):
    hub.publish(sharded(model) | SHARDS)
    (client.resolve() / "part 1+.safetensors").unlink()
    next((client.folder / "trees").iterdir()).unlink()
    assert "part 1+" in client.error(HF_HUB_OFFLINE=1)
    (client.resolve() / INDEX).unlink()
    next((client.folder / "trees").iterdir()).unlink()
    assert client.files() == sharded(model) | SHARDS


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"HF_HOME": None}, ".cache/huggingface/hub"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/xdg"}, "hf/hub"),
        ({"HF_HUB_CACHE": "relative/"}, "relative"),
    ],
)
def test_cache_location(client, env, cache):
    folder = client.home / client.resolve(**env)
    assert folder.parents[2] == client.home / cache and (folder / "config.json").is_file()


def test_local_paths_come_first(client, hub):
    (client.home / MODEL).mkdir(parents=True)
    assert str(client.resolve()) == MODEL
    for name in ["", "tiny", "./acme/none", "a/b/c", "acme/model.safetensors", "acme/model.gguf", "../x"]:
        assert "does not exist" in client.error(name)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"weights.pth": b"PK"}, "only pickled"),
        ({"adapter_model.safetensors": b"x"}, "only an adapter"),
        ({"a.safetensors": b"a", "b.safetensors": b"b"}, "no index"),
        (sharded({}), "which the repository lacks"),
        (sharded({}, ["../../../escaped"]) | {"../../../escaped": b"x"}, "not a path inside"),
    ],
)
def test_unusable_repositories_are_refused_before_any_weights(client, hub, files, words):
    hub.publish(files | {"config.json": b"{}"})
    assert words in client.error()
    assert set(hub.downloads()) <= {INDEX}
