"""A field that would change the result is honoured, or refused by name."""

import json

import pytest
import tiny_encoders
import tiny_models as tiny

CHAT = "/v1/chat/completions"
ASK = [{"role": "user", "content": "a"}]
BODIES = {
    CHAT: {"messages": ASK, "max_tokens": 4},
    "/v1/completions": {"prompt": "a", "max_tokens": 4},
    "/v1/responses": {"input": "a", "max_output_tokens": 4},
    "/v1/messages": {"messages": ASK, "max_tokens": 4},
    "/v1/embeddings": {"input": "a"},
    "/tokenize": {"content": "a"},
}
GENERATING = list(BODIES)[:4]


def text_of(server, **fields):
    return server.post("/v1/completions", **{"prompt": "a", "max_tokens": 24} | fields)["choices"][0]["text"]


def refusal(server, path, **fields):
    response = server.send(path, BODIES[path] | fields)
    assert response.status == 400, (path, fields)
    return json.loads(response.text)["error"]["message"]


@pytest.mark.parametrize("path", GENERATING)
def test_what_other_servers_would_act_on_is_refused(server, path):
    fields = {
        "grammar": 'root ::= "a"',
        "structured_outputs": {"grammar": "a+"},
        "use_beam_search": True,
        "mirostat": 2,
        "dry_multiplier": 0.8,
        "skip_special_tokens": False,
        "truncate_prompt_tokens": 1,
        "bad_words": ["a"],
        "lora": [{"id": 0, "scale": 1}],
        "options": {"temperature": 1},
        "temprature": 1,
        "topP": 0.5,
    }
    for key, value in fields.items():
        assert key in refusal(server, path, **{key: value})


@pytest.mark.parametrize(
    ("path", "key", "value"),
    [
        (CHAT, "stop_sequences", ["a"]),
        (CHAT, "max_output_tokens", 2),
        (CHAT, "system", "Be brief."),
        (CHAT, "echo", True),
        (CHAT, "documents", [{"text": "tides"}]),
        (CHAT, "n_predict", 9),
        ("/v1/completions", "tools", [{}]),
        ("/v1/completions", "add_special_tokens", False),
        ("/v1/responses", "response_format", {"type": "json_object"}),
        ("/v1/responses", "stop", "a"),
        ("/v1/messages", "n", 2),
        ("/v1/messages", "context_management", {"edits": [{"type": "clear_tool_uses_20250919"}]}),
        ("/v1/embeddings", "truncate_prompt_tokens", 3),
        ("/v1/embeddings", "prompt_name", "query"),
        ("/tokenize", "with_pieces", True),
    ],
)
def test_a_field_of_another_route_is_refused(server, path, key, value):
    assert key in refusal(server, path, **{key: value})


def test_a_message_loses_no_field(server):
    for key, value in {"function_call": {"name": "f"}, "images": ["AAAA"], "prefix": True}.items():
        assert f"messages[0].{key}" in refusal(server, CHAT, messages=[ASK[0] | {key: value}])


@pytest.mark.parametrize("path", BODIES)
def test_fields_that_ask_for_nothing_pass(server, path):
    neutral = {
        "user": "ann",
        "metadata": {"a": "b"},
        "cache_prompt": True,
        "mirostat": 0,
        "mirostat_tau": 5,
        "typical_p": 1.0,
        "grammar": "",
        "guided_regex": None,
        "skip_special_tokens": True,
        "n": 1,
        "stop": [],
        "temperature": 0,
    }
    server.post(path, **BODIES[path] | neutral)


def test_each_name_for_a_schema_holds_the_answer(server):
    schema = {"const": {"tide": 7}}
    for fields in (
        {"guided_json": schema},
        {"guided_json": json.dumps(schema)},
        {"json_schema": schema},
        {"structured_outputs": {"json": schema}},
        {"response_format": {"type": "json_object", "schema": schema}},
    ):
        assert json.loads(text_of(server, max_tokens=99, **fields)) == {"tide": 7}
    assert "second schema" in refusal(server, CHAT, guided_json=schema, json_schema={})


def test_sampling_fields_of_other_servers(server):
    usual = text_of(server)
    assert text_of(server, repeat_penalty=9) == text_of(server, repetition_penalty=9) != usual
    assert text_of(server, max_tokens=None, n_predict=24) == usual
    assert len({text_of(server, temperature=5, seed=-1) for _ in range(3)}) == 3
    typical = {text_of(server, temperature=5, typical_p=0, seed=seed) for seed in (1, 2)}
    assert len(typical) == 1 and typical != {usual}


def test_the_end_of_an_answer_can_be_moved(server):
    def length(**fields):
        reply = server.post("/v1/completions", prompt="a", max_tokens=9, **fields)
        return reply["usage"]["completion_tokens"]

    ending = {"logit_bias": {tiny.EOS: 100}}
    assert [length(**ending), length(min_tokens=5, **ending), length(ignore_eos=True, **ending)] == [0, 5, 9]
    assert [length(logit_bias={65: 100}), length(logit_bias={65: 100}, stop_token_ids=[65])] == [9, 0]


def test_a_second_text_is_read_with_the_first(zubda, start, tmp_path):
    model = tiny_encoders.write_encoder(tmp_path / "bert", "bert")
    (tmp_path / "pairs.csv").write_text("text,text_pair\na b,c\nb,a a\n")
    expected = zubda.json("classify", model, tmp_path / "pairs.csv")["results"]
    with start(model) as server:
        paired = server.post("/v1/classify", input=["a b", "b"], text_pair=["c", "a a"])["data"]
        alone = server.post("/v1/classify", input=["a b", "b"])["data"]
        uneven = server.send("/v1/classify", {"input": ["a", "b"], "text_pair": "c"})
    assert (
        [row["top"] for row in paired]
        == [row["top"][:1] for row in expected]
        != [row["top"] for row in alone]
    )
    assert uneven.status == 400 and "text_pair" in uneven.text


def test_a_template_gets_what_was_given(start, tmp_path):
    model = tiny.write_model(tmp_path)
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.name }}:{{ m.content }} {% endfor %}"
        "{{ reasoning_effort }} {{ documents[0].text }} {{ add_generation_prompt }}"
    )
    fields = {"reasoning_effort": "high", "documents": [{"text": "tides"}], "add_generation_prompt": False}
    with start(model) as server:
        tokens = server.post("/tokenize", messages=[ASK[0] | {"name": "ann"}], **fields)["tokens"]
    assert tiny.byte_tokenizer().decode(tokens) == "ann:a high tides False"


def test_reasoning_has_a_budget_and_can_be_hidden(puppet):
    def message(**fields):
        return puppet.post(CHAT, messages=ASK, max_tokens=30, **fields)["choices"][0]["message"]

    # It opens its reasoning again and again.
    endless = {"logit_bias": {next(iter(puppet.say([0])["logit_bias"])): 9}}
    assert message(**endless)["content"] == ""
    limited = message(thinking_token_budget=3, **endless)
    assert limited["reasoning_content"].count("Is it") == 4 and "Is it" in limited["content"]
    thinking = {"type": "enabled", "budget_tokens": 3}
    blocks = puppet.post("/v1/messages", messages=ASK, max_tokens=30, thinking=thinking, **endless)["content"]
    assert blocks[0]["thinking"] == limited["reasoning_content"]
    hidden = message(include_reasoning=False, **puppet.say([0, 1, 2]))
    assert hidden == {"role": "assistant", "content": "Let me look."}


def test_empty_options_still_ask_for_a_search(server):
    assert "web_search_options" in refusal(server, CHAT, web_search_options={})
    assert server.post(CHAT, **BODIES[CHAT], web_search_options=None)["choices"]
