"""`run`, the library and the server give one answer to one question."""

import importlib
import json
import sys

import pytest
import tiny_models as tiny
from servers import Server

SCHEMA = {"type": "array", "items": {"enum": ["ferry", "sheep"]}, "minItems": 2, "maxItems": 2}
SWITCH = "{% if enable_thinking is false %} Be quick.{% endif %}"


@pytest.fixture(scope="module")
def package(zubda):
    sys.path.insert(0, str(zubda.path.parent / "python"))
    return importlib.import_module("zubda")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tiny.write_model(tmp_path_factory.mktemp("model"))
    (made / "chat_template.jinja").write_text(tiny.TEMPLATE + SWITCH)
    (made / "generation_config.json").write_text(json.dumps({"do_sample": True, "temperature": 0.8}))
    return made


@pytest.fixture(scope="module")
def server(zubda, folder):
    with Server(zubda.path, folder, "--threads", 1) as started:
        yield started


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"seed": 2**63 - 1, "top_k": 0},
        {"temperature": 0, "repeat_penalty": 1.5},
        {"top_p": 0.5, "min_p": 0.05},
        {"stop": "e", "max_tokens": 200},
        {"thinking": False},
        {"schema": SCHEMA},
    ],
    ids=str,
)
def test_the_same_options_give_the_same_text(zubda, package, folder, server, tmp_path, options):
    options = {"seed": 3, "max_tokens": 40} | options
    messages = [{"role": "developer", "content": "Be </s> brief."}, {"role": "user", "content": "Hi"}]
    flags, body = dict(options), dict(options)
    if "repeat_penalty" in options:
        body["repetition_penalty"] = body.pop("repeat_penalty")
    if "thinking" in options:
        flags["thinking"], body["chat_template_kwargs"] = "off", {"enable_thinking": body.pop("thinking")}
    if "schema" in options:
        flags["schema"] = tmp_path / "schema.json"
        flags["schema"].write_text(json.dumps(body.pop("schema")))
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    ran = zubda.json("run", folder, "Hi", "--system", messages[0]["content"], *words)
    reply = package.load(folder, threads=1).chat(messages, **options)
    served = server.post("/v1/chat/completions", messages=messages, **body)
    assert ran["text"] == reply == served["choices"][0]["message"]["content"] != ""
    assert ran["prompt_tokens"] == reply.prompt_tokens == served["usage"]["prompt_tokens"]


def test_a_tools_result_reaches_a_template_that_knows_no_tools(package, tmp_path):
    template = "{% for turn in messages if turn.role != 'tool' %}{{ turn.content }}{% endfor %}"
    (tiny.write_model(tmp_path) / "chat_template.jinja").write_text(template)
    messages = [{"role": "user", "content": "Hi"}, {"role": "tool", "content": "x" * 100}]
    assert package.load(tmp_path).chat(messages, max_tokens=1).prompt_tokens > 100


def test_the_library_ignores_nothing(package, tmp_path):
    model = package.load(tiny.write_model(tmp_path))
    for call, named in [
        (lambda: model.generate("Hi", thinking=False), "chat template"),
        (lambda: model.chat("Hi", thinking=True), "enable_thinking"),
        (lambda: model.chat([{"role": "User", "content": "Hi"}]), "role"),
        (lambda: model.chat("Hi", on_text=print), "on_text"),
    ]:
        with pytest.raises((package.UsageError, TypeError), match=named):
            call()
