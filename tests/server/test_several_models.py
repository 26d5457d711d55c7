"""Several models and adapters behind one address, in one budget."""

import hashlib
import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import gguf_models
import numpy as np
import pytest
import tiny_encoders
import tiny_models as tiny
from adapters import random_pairs, write_adapter
from tensor_files import as_tensor


def ask(server, model, prompt="A ferry", max_tokens=6):
    """Which model answered, and what."""
    reply = server.post(
        "/v1/completions",
        model=model,
        prompt=prompt,
        max_tokens=max_tokens,
        temperature=0,
        logprobs=1,
        ignore_eos=True,
    )
    return reply["model"], reply["choices"]


def names(server, path="/api/ps"):
    return [model["name"] for model in json.loads(server.send(path).text)["models"]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("several")
    cases = ("llama", "qwen3", "gemma3", "qwen3.5", "granite-moe", "lfm2")
    return [str(tiny.write_model(root / case, case)) for case in cases]


def test_names(start, folders, tmp_path):
    embedder = tiny_encoders.write_encoder(tmp_path / "embedder", "embedder-mean")
    alone = []
    for folder in folders:
        with start(folder) as server:
            alone.append(ask(server, "any")[1])
    net = tiny_encoders.write_encoder(tmp_path / "net", "vit")
    with start(*folders, net, embedder, "--name", "acme/first") as server:
        assert [model.id for model in server.openai.models.list()] == [
            "acme/first",
            *folders[1:],
            str(net),
            str(embedder),
        ]
        assert [ask(server, folder)[1] for folder in folders] == alone
        assert len(names(server)) == 4 and len(names(server, "/api/tags")) == 8
        for name in ("gpt-4o", "", "ACME/First:latest", "llama", "embedder"):
            assert ask(server, name) == ("acme/first", alone[0])
        assert ask(server, "qwen3.5:latest") == (folders[3], alone[3])
        for folder in folders[:2] + folders[4:]:
            ask(server, folder)
        assert server.post("/v1/embeddings", model="any", input="hi")["model"] == str(embedder)
        assert server.ollama.generate("gemma3", keep_alive=0).done and folders[2] not in names(server)
        assert "completion" in server.ollama.show("lfm2").capabilities
        for path in ("/v1/chat/completions", "/v1/messages", "/api/chat", "/v1/embeddings", "/api/show"):
            response = server.send(path, {"model": "acme/second"})
            assert response.status == 404 and "acme/second" in response.text


def test_adapters_by_name(start, model, tmp_path):
    a, b, always = (
        write_adapter(tmp_path / name, random_pairs("llama", 5, seed)) for seed, name in enumerate("abc")
    )
    alone = {}
    for name, flags in {"base": [], "a": ["--lora", a], "b": ["--lora", b]}.items():
        with start(model, "--lora", always, *flags) as server:
            alone[name] = ask(server, "any", tiny.TEXT, 40)[1]
    assert alone["base"] != alone["a"] != alone["b"]
    with start(model, "--name", "base", "--lora", always, "--lora", f"a={a}", "--lora", f"b={b}") as server:
        assert [one.id for one in server.openai.models.list()] == list(alone)
        with ThreadPoolExecutor(9) as pool:
            for name, answer in pool.map(lambda name: ask(server, name, tiny.TEXT, 40), [*alone] * 6):
                assert answer == alone[name]
        assert server.metrics()["cached_tokens_total"] > 14 * 250


def test_adapters_on_ranks(start, ranks, zubda, tmp_path):
    model = tiny.write_model(tmp_path / "model", "qwen3-moe")
    flags = ["--lora", f"a={write_adapter(tmp_path / 'a', random_pairs('qwen3-moe'))}"]
    with start(model, *flags) as one, start(model, *flags, launcher=[*ranks.words([])[:-2], "2"]) as two:
        assert ask(one, "a") == ask(two, "a") and ask(one, "") == ask(two, "")


def write_heavy(folder, seed):
    """About 50 MB of weights, and 16 KB of state for each token."""
    sizes = {
        "intermediate_size": 24_000,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "head_dim": 128,
    }
    rng, tensors = np.random.default_rng(seed), tiny.random_tensors("llama")
    for name, tensor in tensors.items():
        if "_proj" in name:
            wide = 24_000 if "mlp" in name else 2048
            shape = (72, wide) if "down" in name or "o_proj" in name else (wide, 72)
            tensor = as_tensor(rng.standard_normal(shape, np.float32) / np.sqrt(shape[1]), "F32")
        tensors[name] = tensor
    return str(tiny.write_model(folder, "llama", tensors, **sizes, max_position_embeddings=4096))


@pytest.mark.budget
def test_models_that_do_not_fit_together(start, tmp_path):
    models = [write_heavy(tmp_path / f"m{seed}", seed) for seed in range(3)]
    asked = [
        (model, tiny.TEXT * repeats, tokens)
        for model in models
        for repeats, tokens in ((1, 60), (3, 20), (6, 5))
    ]
    flags = ["--ram", "250M", "--max-body", "100K", "--queue", 8, "--parallel", 4, "--batch", 64]
    flags += ["--threads", 2]
    with start(*models, *flags) as server:
        alone = [ask(server, *request) for request in asked]
        order = random.Random(0).choices(range(len(asked)), k=30)
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda index: ask(server, *asked[index]), order))
        figures = server.metrics()
    assert answers == [alone[index] for index in order]
    assert figures["model_loads_total"] > 4 and figures["models_loaded"] < 3
    assert figures["peak_resident_bytes"] <= 250e6 and figures["disk_read_bytes_total"] == 0


@pytest.mark.budget
def test_two_models_that_each_need_the_others_memory(start, tmp_path):
    models = [write_heavy(tmp_path / f"m{seed}", seed) for seed in range(2)]
    flags = [
        "--ram",
        "300M",
        "--max-body",
        "100K",
        "--queue",
        8,
        "--parallel",
        1,
        "--batch",
        64,
        "--threads",
        2,
    ]
    asked = [(model, (tiny.TEXT * 8)[:2300], 5) for model in models]
    with start(*models, *flags) as server:
        for model in models:
            ask(server, model)
        assert len(names(server)) == 2
        with ThreadPoolExecutor(2) as pool:
            answers = list(pool.map(lambda request: ask(server, *request), asked))
        figures = server.metrics()
        assert answers == [ask(server, *request) for request in asked]
    assert figures["preemptions_total"] > 0 and figures["peak_resident_bytes"] <= 300e6


def test_one_queue_for_all(start, folders):
    with start(*folders[:2], "--parallel", 1, "--queue", 15) as server:
        long = {"prompt": "a", "n": 16, "max_tokens": 500, "ignore_eos": True}
        with server.begin("/v1/completions", **long):
            server.wait_for(requests_running=1)
            assert server.send("/v1/completions", long | {"model": folders[1]}).status == 429


def test_a_model_that_cannot_be_loaded_ends_only_its_requests(start, folders, tmp_path):
    copy = shutil.copytree(folders[1], tmp_path / "copy")
    with start(folders[0], copy) as server:
        (copy / "model.safetensors").rename(tmp_path / "aside")
        response = server.send("/v1/completions", {"model": "copy", "prompt": "hi"})
        assert response.status == 500 and str(tmp_path) not in response.text
        assert ask(server, "any")[0] == folders[0] and server.send("/health").status == 200
        (tmp_path / "aside").rename(copy / "model.safetensors")
        assert ask(server, "copy")[0] == str(copy)


def test_a_device_takes_one_at_a_time(start, folders):
    with start(*folders[:2], "--device", "opencl", "--strict") as server:
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda folder: ask(server, folder), folders[:2] * 2))
        assert answers[:2] == answers[2:] and answers[0][1] != answers[1][1] and len(names(server)) == 1


def test_an_ollama_model_keeps_its_modelfile(start, tmp_path):
    store = tmp_path / "ollama"
    weights = gguf_models.make_model(tmp_path / "source", "llama").write(tmp_path / "a.gguf").read_bytes()

    def create(name, **texts):
        layers = []
        for kind, data in ({"model": weights} | {key: text.encode() for key, text in texts.items()}).items():
            digest = hashlib.sha256(data).hexdigest()
            (store / "blobs").mkdir(parents=True, exist_ok=True)
            (store / "blobs" / f"sha256-{digest}").write_bytes(data)
            layers.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"})
        (folder := store / "manifests/registry.ollama.ai/library" / name).mkdir(parents=True)
        (folder / "latest").write_text(json.dumps({"layers": layers}))

    system, question = {"role": "system", "content": "Be a pirate."}, {"role": "user", "content": "Hi"}
    examples = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Arr."}]
    settings = {"temperature": 1.5, "seed": 7, "num_predict": 9, "num_ctx": 4096}
    create("base")
    create("pirate", system=system["content"], messages=json.dumps(examples), template="{{ .Prompt }}")
    create("wild", params=json.dumps(settings))
    create("brief", params=json.dumps(settings | {"stop": [chr(code) for code in range(64, 96)]}))
    create("odd", params='{"mirostat": 2}')
    env = {"HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub"), "OLLAMA_MODELS": str(store)}
    with start(env=env) as server:
        assert re.search("odd:latest is not served.*mirostat", server.notes())
        assert re.search("pirate:latest.*TEMPLATE", server.notes())
        for more in ({}, {"verbosity": "low"}):
            expected = server.post("/tokenize", model="base", messages=[system, *examples, question], **more)
            for messages in ([system, question], [question]):
                assert server.post("/tokenize", model="pirate", messages=messages, **more) == expected

        def text(model, **options):
            reply = server.post("/api/generate", model=model, prompt="Hi", stream=False, options=options)
            return reply["response"]

        assert text("wild") == text("base", **settings) != text("wild", seed=8)
        assert text("wild", temperature=0) == text("base", temperature=0, num_predict=9)
        assert len(text("brief")) < len(text("wild")) and text("brief", stop=["never"]) == text("wild")


def test_every_model_on_the_machine(start, zubda, folders, tmp_path):
    env = {
        "HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "OLLAMA_MODELS": str(tmp_path / "ollama"),
    }
    assert "give one" in zubda.fails("serve", "--port", 0, env=env)
    file = gguf_models.make_model(tmp_path / "source", "llama").write(tmp_path / "a.gguf")

    def place(path, source):
        path.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, path)

    def cached(name):
        (tmp_path / "hub" / name / "refs").mkdir(parents=True)
        (tmp_path / "hub" / name / "refs" / "main").write_text("a" * 40)
        return tmp_path / "hub" / name / "snapshots" / ("a" * 40)

    place(cached("models--acme--tiny"), tmp_path / "source")
    place(cached("models--acme--small-GGUF") / "small-Q8_0.gguf", file)
    place(cached("models--acme--partial") / "config.json", tmp_path / "source" / "config.json")
    tiny.write_model(cached("models--acme--odd"), model_type="odd", architectures=["Odd"])
    tiny_encoders.write_encoder(broken := cached("models--acme--broken"), "embedder-mean")
    (broken / "tokenizer.json").write_text("{}")
    place(tmp_path / ".lmstudio/models/lab/mini-GGUF/mini-F16.gguf", file)
    place(tmp_path / "ollama/blobs" / f"sha256-{'b' * 64}", file)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{'b' * 64}"}
    (tmp_path / "manifest").write_text(json.dumps({"layers": [layer]}))
    place(tmp_path / "ollama/manifests/registry.ollama.ai/library/wee/1b", tmp_path / "manifest")
    with start(env=env) as server:
        served = names(server, "/api/tags")
        assert sorted(served) == ["acme/small-GGUF:Q8_0", "acme/tiny", "lab/mini-GGUF:F16", "wee:1b"]
        assert not names(server) and "acme/odd is not served" in server.notes()
        assert [ask(server, name)[0] for name in served] == served
        assert ask(server, "hf.co/acme/small-GGUF")[0] == "acme/small-GGUF:Q8_0"
        assert server.send("/v1/completions", {"model": "acme/partial", "prompt": "hi"}).status == 404


def test_bad_flags(zubda, folders, tmp_path):
    def refusal(*arguments, status=2):
        return zubda.fails("serve", "--port", 0, *arguments, status=status)

    adapter = write_adapter(tmp_path, random_pairs("llama"))
    assert "twice" in refusal(folders[0], folders[0])
    assert "--draft" in refusal(*folders[:2], "--draft", folders[2])
    assert "another model or adapter" in refusal(folders[0], "--name", "a", "--lora", f"a={adapter}")
    assert "too little" in refusal(*folders[:2], "--ram", "50M", status=1)
