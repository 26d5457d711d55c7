"""Finding a model's template and special tokens, and rendering real ones."""

import itertools
import json
import os
from pathlib import Path

import jinja2
import pytest
from llama_source import llama_source

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
CONFIG, TOKEN_MAP = "tokenizer_config.json", "special_tokens_map.json"
TOKENS = "{{ bos_token }} {{ eos_token }} {{ image_token }} {{ add_bos_token }}"
NAMED = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
ADDED = {"__type": "AddedToken", "content": "B"}

# The files of a folder, and what it renders without tools and with them.
LAYOUTS = {
    "file first": ({"chat_template.jinja": "file\n", CONFIG: {"chat_template": NAMED}}, "file", "file"),
    "named": ({CONFIG: {"chat_template": NAMED}}, "plain", "tools"),
    "named files": ({"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"}, "a", "b"),
    "config first": (
        {CONFIG: {"chat_template": "a"}, "chat_template.json": {"chat_template": "b"}},
        "a",
        "a",
    ),
    "tokens": (
        {CONFIG: {"chat_template": TOKENS, "bos_token": ADDED, "image_token": "I", "add_bos_token": False}},
        *["B  I "] * 2,
    ),
    "old token map": (
        {CONFIG: {"chat_template": TOKENS, "eos_token": "E"}, TOKEN_MAP: {"eos_token": {"content": "M"}}},
        *[" M  "] * 2,
    ),
    "unread token map": (
        {
            CONFIG: {
                "chat_template": TOKENS,
                "added_tokens_decoder": {},
                "extra_special_tokens": {"image_token": "I"},
            },
            TOKEN_MAP: {"eos_token": "M"},
        },
        *["  I "] * 2,
    ),
}
REASONING = [{"role": "assistant", "content": None, "reasoning": "r"}]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(ours, tmp_path, layout):
    files, plain, with_tools = LAYOUTS[layout]
    assert ours(write(tmp_path, files))["text"] == plain
    assert ours(tmp_path, tools=[])["text"] == with_tools


def test_processor_template_is_the_last_resort(ours, tmp_path):
    assert ours(tmp_path) is None
    assert ours(write(tmp_path, {CONFIG: {"chat_template": None}})) is None
    assert ours(write(tmp_path, {"chat_template.json": {"chat_template": "a"}}))["text"] == "a"


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"chat_template": 1}, "chat_template must be a string"),
        ({"chat_template": [{"name": "default"}]}, "chat_template[0].template is missing"),
        ({"chat_template": NAMED[1:]}, "no template is named 'default'"),
        ({"chat_template": "\n{% call x %}"}, "chat_template, line 2: the tag 'call'"),
        ({"chat_template": "", "bos_token": {}}, "bos_token.content is missing"),
    ],
)
def test_bad_config(ours, tmp_path, config, problem):
    error = ours(write(tmp_path, {CONFIG: config}))["error"]
    assert CONFIG in error and problem in error


def test_messages_lose_nulls_and_gain_reasoning_names(ours, tmp_path):
    answer = ours(write(tmp_path, {"chat_template.jinja": "{{ messages[0]|join(' ') }}"}), REASONING)
    assert answer["text"] == "thinking role reasoning reasoning_content"


@pytest.mark.parametrize("model", MODELS)
def test_real_template(ours, reference, hub_folder, model, chat):
    folder = hub_folder(model, weights=False)
    source = json.loads((folder / CONFIG).read_text())["chat_template"]
    before, answer, after = reference(source, **chat), ours(folder, **chat), reference(source, **chat)
    assert answer["text"] in (before, after)  # Granite prints the date.


def pretrained(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.live
@pytest.mark.parametrize("model", MODELS)
def test_real_template_against_transformers(ours, hub_folder, model, chat):
    folder = hub_folder(model, weights=False)
    expected = pretrained(folder).apply_chat_template(
        chat["messages"],
        tools=chat.get("tools"),
        add_generation_prompt=chat.get("add_generation_prompt", True),
        tokenize=False,
        **chat.get("variables", {}),
    )
    assert ours(folder, **chat)["text"] == expected


@pytest.mark.live
@pytest.mark.parametrize(
    "files", [*(v[0] for v in LAYOUTS.values()), {"chat_template.jinja": "{{ messages }}"}]
)
def test_layout_against_transformers(ours, tmp_path, files):
    from tokenizers import Tokenizer, models

    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    tokenizer = pretrained(write(tmp_path, files))
    for tools in (None, []):
        expected = tokenizer.apply_chat_template(REASONING, tools=tools, tokenize=False)
        assert ours(tmp_path, REASONING, tools)["text"] == expected


TEMPLATES = sorted(
    Path(os.environ.get("ZUBDA_TEST_TEMPLATES", Path(__file__).parent / "templates")).glob("*.jinja")
)


@pytest.mark.live
@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_a_folder_of_templates(ours, reference, chat, tmp_path, file):
    """ZUBDA_TEST_TEMPLATES names published templates, which are not kept here."""
    source = file.read_text(encoding="utf-8")
    request = chat | {"variables": {"bos_token": "<s>", "eos_token": "</s>"} | chat.get("variables", {})}
    (tmp_path / "chat_template.jinja").write_text(source, encoding="utf-8")
    try:
        expected = reference(source, **request)
    except (jinja2.TemplateError, TypeError):
        expected = None
    assert ours(tmp_path, **request).get("text") == expected


FAMILIES = (
    "openai-gpt-oss*",
    "google-gemma-4*",
    "mistralai-Ministral*",
    "Qwen3.5*",
    "GLM*",
    "NVIDIA*",
    "LFM*",
    "ibm-granite*-4*",
    "HuggingFaceTB*",
    "Kimi-K2*",
)


@pytest.mark.live
@pytest.mark.parametrize("family", FAMILIES)
def test_published_templates_with_reasoning(ours, reference, tmp_path, family):
    thought = {"role": "assistant", "content": "No.", "reasoning_content": "Hm.\n", "thinking": "Hm.\n"}
    asked = [{"role": "user", "content": " Wet? \u00e9"}]
    chats = asked, [{"role": "system", "content": "Be brief."}, *asked, thought, *asked]
    files = list((llama_source() / "models" / "templates").glob(family))
    assert files
    for file, messages, on in itertools.product(files, chats, (None, True, False)):
        source = file.read_text(encoding="utf-8")
        (tmp_path / "chat_template.jinja").write_text(source, encoding="utf-8")
        variables = {"bos_token": "<s>", "eos_token": "</s>"} | (
            {} if on is None else {"enable_thinking": on}
        )
        answer = ours(tmp_path, messages, variables=variables)
        assert answer.get("text", answer) == reference(source, variables, messages=messages), file.name
