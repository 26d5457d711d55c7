"""owner/name:TAG, on repositories laid out as GGUF's publishers lay them out."""

import gguf_headers
import pytest
from mock_hub import MODEL

PARTS = ["BF16/Tiny-BF16-00001-of-00002.gguf", "BF16/Tiny-BF16-00002-of-00002.gguf"]
NAMES = [
    *(f"Tiny-{tag}.gguf" for tag in ("Q4_K_M", "Q4_K_S", "UD-Q4_K_M", "UD-Q2_K_XL", "F16", "IQ2_M-imat")),
    *["tiny.q8_0.gguf", "Q6_K/model.gguf", "mmproj-Tiny-F16.gguf", "Tiny.mmproj-Q5_0.gguf"],
    *["mtp-Tiny-Q4_K_M.gguf", "imatrix.gguf", *PARTS],
    *["Tiny-Q3_K.gguf", "Tiny-Q3_K-00001-of-00002.gguf", "Tiny-Q3_K-00002-of-00002.gguf"],
]
LARGE = {"w": ("F32", (1000, 1000))}


@pytest.fixture
def make(tmp_path):
    def make(fields=None, tensors=None):
        fields = gguf_headers.SMALL_BPE | (fields or {})
        return gguf_headers.write(tmp_path / "made", fields, tensors).read_bytes()

    return make


@pytest.fixture
def files(hub, make):
    files = {name: make({"general.name": name}) for name in NAMES}
    hub.publish(files | {"config.json": b"{}", "README.md": b"#"})
    return files


def whole_downloads(hub):
    """The files asked for up to their end, which a header never is."""
    return [r.path.split("/", 2)[2] for r in hub.cdn.requests if r.range is None or r.range.endswith("-")]


@pytest.mark.parametrize(
    ("ending", "names"),
    [
        ("", ["Tiny-Q4_K_M.gguf"]),
        (":q4_k_s", ["Tiny-Q4_K_S.gguf"]),
        (":Q8_0@main", ["tiny.q8_0.gguf"]),
        ("@main:F16", ["Tiny-F16.gguf"]),
        (":bf16", PARTS),
        (":UD-Q4_K_M", ["Tiny-UD-Q4_K_M.gguf"]),
        (":Q2_K_XL", ["Tiny-UD-Q2_K_XL.gguf"]),
        (":IQ2_M", ["Tiny-IQ2_M-imat.gguf"]),
        (":Q6_K", ["Q6_K/model.gguf"]),
        (":Q3_K", ["Tiny-Q3_K.gguf"]),
        (":Tiny-Q4_K_M.gguf", ["Tiny-Q4_K_M.gguf"]),
        (":" + PARTS[1], PARTS),
    ],
)
def test_a_tag_picks_its_files_and_no_others(client, hub, files, ending, names):
    path = client.resolve(MODEL + ending)
    snapshot = client.folder / "snapshots" / hub.refs["main"]
    assert path == snapshot / names[0]
    assert whole_downloads(hub) == names and set(hub.downloads()) == set(names)
    assert all((snapshot / name).read_bytes() == files[name] for name in names)


@pytest.mark.parametrize("tag", ["Q4_K", "Q5_0", "mmproj-Tiny-F16.gguf", "imatrix"])
def test_a_wrong_tag_lists_the_choices(client, hub, files, tag):
    line = client.error(f"{MODEL}:{tag}")
    assert f"no GGUF file with the tag '{tag}'" in line
    assert f" Q4_K_M ({len(files['Tiny-Q4_K_M.gguf'])} B)" in line
    assert f" BF16 ({sum(len(files[name]) for name in PARTS) / 1000:.2f} kB)" in line
    assert hub.downloads() == []
    choices = [choice.split(" (")[0] for choice in line.split("one of ")[1].split(", ")]
    assert len(choices) == len({client.resolve(f"{MODEL}:{choice}") for choice in choices}) == 10


def test_an_ambiguous_tag_lists_whole_names(client, hub, make):
    hub.publish({"base-Q4_K_M.gguf": make(), "chat-Q4_K_M.gguf": make(), "chat-Q8_0.gguf": make()})
    line = client.error()
    assert all(part in line for part in ["2 GGUF models", "base-Q4_K_M (", "chat-Q4_K_M (", " Q8_0 ("])
    assert client.resolve(f"{MODEL}:chat-Q4_K_M").name == "chat-Q4_K_M.gguf"


def test_without_the_default_only_a_lone_model_is_chosen(client, hub, make):
    hub.publish({"x-Q8_0.gguf": make(), "x-F16.gguf": make()})
    assert "no GGUF file with the tag 'Q4_K_M'" in client.error()
    hub.publish({"x-Q8_0.gguf": make(), "mmproj-F16.gguf": make()})
    assert client.resolve().name == "x-Q8_0.gguf"


def test_safetensors_come_first_unless_there_is_a_tag(client, hub, model, make):
    assert "has no GGUF model" in client.error(f"{MODEL}:Q4_K_M")
    assert "no tag after its colon" in client.error(f"{MODEL}:")
    hub.publish(model | {"x-Q4_K_M.gguf": make()})
    assert client.files() == model
    assert client.resolve(f"{MODEL}:Q4_K_M").name == "x-Q4_K_M.gguf"
    assert client.resolve().is_dir()


def test_cached_gguf_files_do_not_stand_in_for_the_folder(zubda, client, hub, model, make):
    tokenizer = b'{"model": {"vocab": {"h": 41}, "merges": []}}'
    own = {"tokenizer.json": tokenizer, "config.json": b'{"model_type": "novel"}'}
    hub.publish(model | own | {"x-Q4_0.gguf": make(), "x-Q8_0.gguf": make()})
    for tag in ("Q4_0", "Q8_0"):
        client.resolve(f"{MODEL}:{tag}")
    env = client.variables({"HF_HUB_CACHE": client.folder.parent})
    for _ in ("downloaded", "cached"):
        assert "41" in zubda("tokenize", MODEL, "--file", "-", stdin="h", env=env).stdout
    assert "'novel'" in zubda.fails("run", MODEL, "h", env=env)


def test_a_missing_part_is_noticed_first(client, hub, make):
    hub.publish({PARTS[0]: make()})
    assert "only 1 of the 2 parts" in client.error(f"{MODEL}:BF16")
    assert hub.downloads() == []


def test_cached_files_cost_no_request_and_serve_offline(client, hub, files):
    paths = {ending: client.resolve(MODEL + ending) for ending in ("", ":BF16")}
    hub.requests.clear()
    for ending, path in paths.items():
        assert client.resolve(MODEL + ending) == client.resolve(MODEL + ending, "tokenizer") == path
        assert client.resolve(MODEL + ending, HF_HUB_OFFLINE=1) == path and client.notes == ""
    line = client.error(f"{MODEL}:Q8_0", HF_HUB_OFFLINE=1)
    assert "tag 'Q8_0', though it has Q4_K_M (" in line and "BF16 (" in line
    assert hub.requests == []

    second = paths[":BF16"].with_name("Tiny-BF16-00002-of-00002.gguf")
    second.write_bytes(files[PARTS[1]][:-1])
    assert "lacks" in client.error(f"{MODEL}:BF16", HF_HUB_OFFLINE=1)
    client.resolve(f"{MODEL}:BF16")
    assert second.read_bytes() == files[PARTS[1]]


def test_a_newer_file_is_found_through_its_branch(client, hub, files, make):
    client.resolve()
    hub.publish(files | {"Tiny-Q5_K_M.gguf": make()})
    assert "add @main" in client.error(f"{MODEL}:Q5_K_M")
    assert client.resolve(f"{MODEL}:Q5_K_M@main").name == "Tiny-Q5_K_M.gguf"
    hub.requests.clear()
    assert client.resolve().read_bytes() == files["Tiny-Q4_K_M.gguf"] and hub.downloads() == []


def test_files_that_huggingface_hub_fetched_are_used(client, hub, files):
    client.reference("hf_hub_download(M, 'tiny.q8_0.gguf')")
    hub.requests.clear()
    assert client.resolve(f"{MODEL}:Q8_0").name == "tiny.q8_0.gguf" and hub.requests == []
    assert client.resolve(HF_HUB_OFFLINE=1).name == "tiny.q8_0.gguf" and "may lack" in client.notes
    assert client.resolve().name == "Tiny-Q4_K_M.gguf"


def test_a_listing_without_hashes_still_serves(client, hub, files):
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "*" * 64, "size": entry["size"]}}
    assert client.resolve(f"{MODEL}:BF16").read_bytes() == files[PARTS[0]]


@pytest.mark.parametrize(
    "fault",
    [
        lambda exchange, content: exchange.reply_range(content),
        lambda exchange, content: exchange.reply_range(content, cut_at=100),
        lambda exchange, content: exchange.reply(200, content[:800_000]),
        lambda exchange, content: exchange.reply(206, content[1:9], {"Content-Range": "bytes 1-8/9"}),
    ],
    ids=["sound", "cut", "range ignored", "wrong range"],
)
def test_a_tokenizer_needs_only_the_header(client, hub, make, fault):
    template = "".join(map(str, range(80_000)))
    hub.publish({"x-Q4_K_M.gguf": make({"tokenizer.chat_template": template}, LARGE)})
    hub.faults["x-Q4_K_M.gguf"] = [lambda exchange, content: exchange.reply_range(content), fault]
    found = client.files(MODEL, "tokenizer")
    assert found["chat_template.jinja"].decode() == template and b'"merges"' in found["tokenizer.json"]
    assert max(int(request.range.split("-")[1]) for request in hub.cdn.requests) < 10**6
    assert client.files(MODEL, "tokenizer", HF_HUB_OFFLINE=1) == found


def test_a_type_in_a_later_part_is_refused_before_the_download(client, hub, make):
    hub.publish({PARTS[0]: make(None, LARGE), PARTS[1]: make(None, {"v": ("Q8_K", (256,))})})
    assert f"{PARTS[1]}: tensor 'v' has GGUF type 15" in client.error(f"{MODEL}:BF16")
    assert whole_downloads(hub) == []


SIZES = {"block_count": 1, "embedding_length": 32, "feed_forward_length": 32, "context_length": 64}
SIZES |= {"attention.head_count": 1, "attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 1e-5}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"general.architecture": "rwkv9"}, "rwkv9"),
        ({"general.architecture": "clip", "general.type": "mmproj"}, "projector"),
        ({"general.type": "adapter"}, "adapter"),
        ({"tokenizer.ggml.pre": "novel"}, "'novel', a pre-tokenizer"),
    ],
)
def test_what_cannot_run_is_refused_before_the_download(zubda, client, hub, make, fields, words):
    sizes = {f"llama.{key}": value for key, value in SIZES.items()}
    tensors = {"token_embd.weight": ("F32", (40_000, 32))}
    hub.publish({"x-Q4_K_M.gguf": make(sizes | fields, tensors)})
    line = zubda.fails("run", MODEL, "hi", env=client.variables({"HF_HUB_CACHE": client.folder.parent}))
    assert words in line and "were not downloaded" in line
    assert whole_downloads(hub) == []
