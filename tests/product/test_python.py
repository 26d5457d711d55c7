"""The Python package, against the command and against the reference libraries."""

import importlib
import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
import tiny_encoders
import tiny_models
from adapters import random_pairs, write_adapter
from budgets import named_minimum

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLING = {"max_tokens": 30, "temperature": 0.9, "top_k": 40, "seed": 5}
FLAGS = ["--max-tokens=30", "--temperature=0.9", "--top-k=40", "--seed=5"]


@pytest.fixture(scope="module")
def package(zubda):
    sys.path.insert(0, str(zubda.path.parent / "python"))
    return importlib.import_module("zubda")


@pytest.fixture(scope="module")
def model(package, tiny):
    return package.load(tiny("llama"))


@pytest.fixture
def python(zubda):
    def run(code):
        path = {"PYTHONPATH": str(zubda.path.parent / "python")}
        done = subprocess.run(
            [sys.executable, "-c", "import zubda\n" + code],
            env=os.environ | path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_thinking_reaches_the_template(package, tmp_path):
    folder = tiny_models.write_model(tmp_path)
    (folder / "chat_template.jinja").write_text("a{% if enable_thinking is false %} b c{% endif %}")
    model = package.load(folder)
    lengths = [model.chat("Hi", thinking=on, max_tokens=1).prompt_tokens for on in (None, True, False)]
    assert lengths[0] == lengths[1] < lengths[2]


def test_answers_are_those_of_the_command(zubda, tiny, model):
    asked = zubda.json("run", tiny("llama"), "Hello", "--system", "Be brief", *FLAGS)
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}]
    reply = model.chat(messages, **SAMPLING)
    assert (reply, reply.tokens, reply.finish_reason) == (
        asked["text"],
        asked["tokens"],
        asked["finish_reason"],
    )
    assert "".join(model.stream(messages, **SAMPLING)) == reply
    assert model.chat(messages, **SAMPLING).cached_tokens == reply.prompt_tokens - 1
    assert pickle.loads(pickle.dumps(reply)).tokens == reply.tokens
    continued = zubda.json("run", tiny("llama"), "Hello", "--raw", *FLAGS)
    assert model.generate("Hello", **SAMPLING).tokens == continued["tokens"]
    assert "".join(model.stream("Hello", raw=True, **SAMPLING)) == continued["text"]


def test_an_adapter(zubda, package, tiny, model, tmp_path):
    adapter = write_adapter(tmp_path, random_pairs("llama"))
    expected = zubda.json("run", tiny("llama"), "Hello", "--lora", adapter, "--max-tokens", 12)["text"]
    for lora in (adapter, [str(adapter)]):
        assert package.load(tiny("llama"), lora=lora).chat("Hello", max_tokens=12) == expected
    assert model.chat("Hello", max_tokens=12) != expected


def test_stops_schemas_and_drafts(package, tiny, model):
    whole = model.chat("Hello", **SAMPLING)
    stop = next(character for character in whole[3:] if character.isalpha())
    assert model.chat("Hello", stop=stop, **SAMPLING) == whole[: whole.index(stop)]
    schema = {
        "type": "object",
        "properties": {"n": {"enum": [1, 2]}},
        "required": ["n"],
        "additionalProperties": False,
    }
    jsonschema.validate(json.loads(model.chat("Hello", schema=schema)), schema)
    assert (
        package.load(tiny("llama"), draft=tiny("qwen3"), threads=3, batch=2).chat("Hello", **SAMPLING)
        == whole
    )


def test_logits_are_those_of_transformers(package, tiny):
    model = package.load(tiny("llama"), kv="f32")
    tokens = np.array(model.tokenize(tiny_models.TEXT)[: tiny_models.CONTEXT])
    logits = model.logits(tokens)
    assert logits.dtype == np.float32 and model.detokenize(tokens[:8]) == "A ferry"
    np.testing.assert_allclose(
        logits[tiny_models.POSITIONS], np.load(tiny_models.STORED / "llama.npy"), atol=1e-3
    )
    assert np.array_equal(model.logits("A ferry"), logits[:8])


def test_classifiers_give_the_reference_outputs(package, tiny, tmp_path):
    stored = np.load(tiny_encoders.STORED / "outputs.npz")
    pictures = tiny_encoders.write_inputs(tmp_path, "vit")
    model = package.load(tiny("vit"))
    np.testing.assert_allclose(model.logits(pictures), stored["vit"], atol=1e-3)
    labels = model.classify(pictures, top=2)
    assert [best.name for best, _ in labels] == [
        tiny_encoders.LABELS[index] for index in stored["vit"].argmax(1)
    ]
    assert model.classify(pictures[1].read_bytes(), top=2) == labels[1]
    with pytest.raises(package.Error, match="absent.png"):
        model.classify([pictures[0], "absent.png"])
    assert model.classify(pictures[0], top=2) == labels[0]


def test_vectors_are_those_of_the_command(zubda, package, tiny, tmp_path):
    model = package.load(tiny("distilbert"), weights="q8")
    zubda.json("embed", tiny("distilbert"), "the ferry", "sheep", "--weights=q8", "-o", tmp_path / "out.npy")
    vectors = np.load(tmp_path / "out.npy")
    assert np.array_equal(model.embed(["the ferry", "sheep"]), vectors)
    assert np.array_equal(model.embed("sheep"), vectors[1]) and model.embed([]).shape == (0, vectors.shape[1])


def test_a_pair_is_that_of_the_command(zubda, package, tiny):
    model, pair = package.load(tiny("distilbert")), {"text": "the ferry", "text_pair": "sheep"}
    [result] = zubda.json("embed", tiny("distilbert"), "--text", "the ferry", "--text-pair", "sheep")[
        "results"
    ]
    assert model.embed(pair).tolist() == result["embedding"] == model.embed(["a"] * 20 + [pair])[20].tolist()
    with pytest.raises(package.UsageError, match="text_pair"):
        model.embed({"text": "a", "passage": "b"})


@pytest.mark.parametrize("archive", [False, True])
def test_packing_keeps_every_tensor(zubda, package, tiny, tmp_path, archive):
    source = tiny("mixtral")
    assert package.inspect(source, tensors=True) == zubda.json("inspect", source, "--tensors")
    report = package.pack(source, tmp_path / "packed", archive=archive)
    assert report == zubda.json("pack", source, "-o", tmp_path / "other", *["--archive"] * archive)
    loaded = package.load_tensors(tmp_path / "packed", framework="numpy")
    assert {
        name: ("BF16" if array.dtype.name == "bfloat16" else "", list(array.shape), array.tobytes())
        for name, array in loaded.items()
    } == tiny_models.random_tensors("mixtral")
    package.unpack(tmp_path / "packed", tmp_path / "again")
    assert (tmp_path / "again/model.safetensors").read_bytes() == (source / "model.safetensors").read_bytes()
    with pytest.raises(package.Error, match="add force to replace"):
        package.pack(source, tmp_path / "packed")


@pytest.mark.live
def test_tensors_load_into_pytorch(package, hub_folder, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    odd = {"scalar": torch.tensor(3), "empty": torch.zeros(0, 4), "flags": torch.tensor([True, False])}
    save_file(odd | {"small": torch.randn(5, 7).to(torch.float8_e4m3fn)}, tmp_path / "model.safetensors")
    for number, file in enumerate([tmp_path / "model.safetensors", hub_folder(REAL) / "model.safetensors"]):
        package.pack(file, tmp_path / str(number), archive=True)
        torch.testing.assert_close(
            package.load_tensors(tmp_path / str(number)), load_file(file), rtol=0, atol=0
        )


def test_quantize_writes_the_commands_bytes(zubda, package, tiny, prose, tmp_path):
    options = {"method": "static", "data": prose, "cache": tmp_path}
    package.quantize(tiny("llama"), tmp_path / "ours", max_size="120k", **options)
    zubda.json(
        "quantize",
        tiny("llama"),
        "-o",
        tmp_path / "theirs",
        "--max-size=120k",
        *[f"--{k}={v}" for k, v in options.items()],
    )
    assert (tmp_path / "ours/zubda.safetensors").read_bytes() == (
        tmp_path / "theirs/zubda.safetensors"
    ).read_bytes()
    with pytest.raises(package.Error, match="cannot be met"):
        package.quantize(tiny("llama"), tmp_path / "none", max_size=1000, **options)
    with pytest.raises(package.Error, match="is quantized"):
        package.load_tensors(tmp_path / "ours", framework="numpy")
    assert not (tmp_path / "none").exists()


def test_the_meter_counts_only_what_is_inside(package, tmp_path):
    def burn():
        subprocess.run([sys.executable, "-c", "sum(range(10**7))"], check=True)

    with (
        package.Meter(region="france", watts=(1, 5), sysfs_root=tmp_path) as meter,
        meter.region("outer"),
        meter.region("inner"),
    ):
        burn()
    joules = meter.energy_joules
    burn()
    report = meter.report(inferences=4)
    assert (
        meter.energy_joules == joules > 0 and meter.energy_source == "modelled" and "modelled" in str(meter)
    )
    assert meter.co2_grams == pytest.approx(joules / 3.6e6 * report["carbon_intensity_g_per_kwh"] * 1.1)
    assert 0 < report["regions"]["outer/inner"]["cpu_seconds"] <= meter.cpu_seconds
    with meter:
        burn()
    assert meter.energy_joules > joules


@pytest.mark.parametrize(
    ("code", "kind", "named"),
    [
        ("z.load('./nowhere')", "Error", "nowhere"),
        ("z.load(llama, ram='lots')", "UsageError", "ram"),
        ("z.load(llama, ram='1M')", "Error", r"\(ram \d+M\)"),
        ("z.load(llama, threads=0)", "UsageError", "^threads must"),
        ("z.load(llama, threads=-1)", "UsageError", "^threads cannot"),
        ("z.load(llama, weights='q2')", "UsageError", "^weights must"),
        ("z.load(llama, isa='sse')", "Error", "sse"),
        ("z.load(net, context=5)", "UsageError", "^context is not for"),
        ("z.load(net).chat('Hi')", "UsageError", "use classify"),
        ("model.embed('Hi')", "UsageError", "use generate"),
        ("model.chat('Hi', top_p=float('nan'))", "UsageError", "^top_p must"),
        ("model.chat('Hi', heat=1)", "TypeError", "heat"),
        ("model.chat([{'content': 'Hi'}])", "UsageError", "role"),
        ("model.chat('\\udcff')", "UsageError", "surrogate"),
        ("model.chat('Hi', schema={'not': {}})", "Error", "no value"),
        ("model.generate('a' * 600)", "Error", "context holds 512"),
        ("list(model.stream('a' * 10**7))", "Error", "too long"),
        ("model.logits([263])", "UsageError", "263"),
        ("model.detokenize([263])", "UsageError", "263"),
        ("model.logits('a' * 10**7)", "Error", "too long"),
        ("z.pack(llama, 'x' * 300)", "Error", "too long"),
        ("model.logits([-1])", "UsageError", "vocabulary"),
        ("z.quantize(llama, 'out', max_drop=2)", "UsageError", "percentage"),
        ("z.quantize(llama, 'out')", "UsageError", "max_size, fit"),
        ("z.Meter(region='Frnace')", "UsageError", "France"),
        ("z.Meter(pue=0)", "UsageError", "^pue must"),
        ("z.Meter(watts=(5, 1))", "UsageError", "^watts must"),
    ],
)
def test_errors_are_exceptions_that_name_the_argument(package, tiny, model, code, kind, named):
    with pytest.raises(getattr(package, kind, TypeError), match=named):
        eval(code, {"z": package, "model": model, "llama": tiny("llama"), "net": tiny("distilbert")})
    assert model.generate("Hello", max_tokens=2).prompt_tokens == 6


def test_threads_take_turns_and_python_runs_meanwhile(package, model):
    alone = [model.chat(str(number), **SAMPLING) for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: model.chat(str(number), **SAMPLING), range(8))) == alone

    # With no forced switches, this thread runs during the call only if that lets go of the GIL.
    real, ended, interval = package.load(REAL), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: ended.append(real.logits([5] * 200)))
    sys.setswitchinterval(1000)
    try:
        thread.start()
        assert not ended
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert ended[0].shape == (200, 49152)


def test_ctrl_c_stops_long_calls_and_leaves_the_model_usable(python, tmp_path):
    code = f"""
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
model = zubda.load({REAL!r}, isa="portable")  # Slow enough that none of these would end.
endless, work = "sheep " * 8000, "{tmp_path}"
for call in (lambda: model.generate(endless), lambda: list(model.stream(endless)),
             lambda: zubda.quantize({REAL!r}, work + "/out", max_size="60M", method="qat", cache=work)):
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        call()
    except KeyboardInterrupt:
        print("stopped")
print(model.generate("The capital of France is", max_tokens=1))
unfinished = model.stream("Count for ever.")
next(unfinished)
"""
    assert python(code).split() == ["stopped"] * 3 + ["Paris"] and not (tmp_path / "out").exists()


def test_a_stream_takes_its_arguments_at_once(model):
    messages = [{"role": "user", "content": "Hello"}]
    stream = model.stream(messages, **SAMPLING)
    messages.append({"role": "assistant", "content": "Too late."})
    assert "".join(stream) == model.chat("Hello", **SAMPLING)


def test_a_stream_that_is_left_gives_way_and_can_go_on(package):
    model = package.load(REAL)
    prompt, sampling = "1, 2, 3, 4, 5, 6,", {"max_tokens": 90, "temperature": 0}
    whole = model.generate(prompt, **sampling)
    stream = model.stream(prompt, raw=True, **sampling)
    first = next(stream)
    # The model holds only as much of the text as the stream got to.
    assert model.generate(prompt + whole, max_tokens=1).cached_tokens < whole.prompt_tokens + 80
    assert first + "".join(stream) == whole


def test_a_model_keeps_its_template_when_its_folder_is_out_of_reach(package, tiny, model, monkeypatch):
    monkeypatch.chdir(tiny("llama").parent)
    relative = package.load(tiny("llama").name, ram=2e10)
    monkeypatch.chdir("/")
    assert relative.chat("Hello", **SAMPLING) == model.chat("Hello", **SAMPLING)


def test_a_daemon_thread_in_a_call_does_not_spoil_the_exit(python, tiny):
    code = f"""
import threading, time
model = zubda.load("{tiny("llama")}")
threading.Thread(target=lambda: [model.generate("a") for _ in range(10**6)], daemon=True).start()
time.sleep(0.3)
print("done")
"""
    assert python(code) == "done\n"


def test_a_forked_child_gets_errors_and_not_a_hang(python, tiny, tmp_path):
    zone = tmp_path / "class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    for name, text in {"name": "package-0", "energy_uj": "5", "max_energy_range_uj": "262143328850"}.items():
        (zone / name).write_text(text)
    code = f"""
import os
model, meter = zubda.load("{tiny("llama")}", threads=2), zubda.Meter(sysfs_root="{tmp_path}")
if os.fork() == 0:
    own = zubda.Meter(sysfs_root="{tmp_path}")
    for call in (lambda: model.chat("Hi"), meter.report):
        try:
            call()
        except zubda.UsageError as error:
            print(error)
    del model, meter
else:
    assert os.wait()[1] == 0
"""
    assert python(code).count("before a fork") == 2


def test_the_budget_holds_for_the_whole_process(python, package):
    asking = "chat('Why is the sky blue?', max_tokens=8)"
    refusal = python(f"try: zubda.load({REAL!r}, ram='1M')\nexcept zubda.Error as error: print(error)")
    budget = named_minimum(refusal, "ram") + 30 * 10**6
    status = python(
        f"print(zubda.load({REAL!r}, ram={budget}).{asking}.tokens); print(open('/proc/self/status').read())"
    )
    assert json.loads(status.splitlines()[0]) == eval(f"model.{asking}.tokens", {"model": package.load(REAL)})
    assert int(status.split("VmHWM:")[1].split()[0]) * 1024 <= budget < 190 * 10**6


def test_the_package_runs_the_command(zubda, package, python):
    assert (
        python("import sys, zubda.__main__ as m; sys.argv[1:] = ['--version']; m.main()")
        == f"zubda {package.__version__}\n"
    )
