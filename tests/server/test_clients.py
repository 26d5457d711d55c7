"""The official clients, on every route. Their own models check each reply's shape."""

import base64
import json

import numpy as np
import openai
import pydantic
import pytest
import tiny_encoders
import tiny_models as tiny

ASK = [{"role": "user", "content": "Where is the ferry?"}]
PARAMETERS = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Bern"]}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "Today's", "parameters": PARAMETERS}
CALLS = [{"city": "Oslo"}, {"city": "}"}]
ENDLESS = {"logit_bias": {tiny.EOS: -100}}


def valid(reply):
    type(reply).model_validate(reply.to_dict())
    return reply


def test_chat_is_what_run_writes(zubda, model, server):
    expected = zubda.json(
        "run", model, ASK[0]["content"], "--max-tokens", 40, "--temperature", 0.9, "--seed", 5, "--top-p", 0.9
    )
    fields = {
        "model": "any",
        "max_completion_tokens": 40,
        "temperature": 0.9,
        "seed": 5,
        "top_p": 0.9,
        "stop": None,
    }
    parts = [{"role": "user", "content": [{"type": "text", "text": ASK[0]["content"]}]}]
    reply = valid(server.openai.chat.completions.create(messages=parts, **fields))
    assert reply.choices[0].message.content == expected["text"] and reply.model == "tiny"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        expected["prompt_tokens"],
        len(expected["tokens"]),
    )
    assert reply.usage.energy["joules"] > 0 < reply.usage.energy["co2_grams"] and reply.usage.energy["source"]

    chunks = [
        valid(chunk) for chunk in server.openai.chat.completions.create(messages=ASK, stream=True, **fields)
    ]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected["text"]
    assert chunks[-1].choices[0].finish_reason == reply.choices[0].finish_reason and not any(
        chunk.usage for chunk in chunks
    )
    *_, last = server.openai.chat.completions.create(
        messages=ASK, stream=True, stream_options={"include_usage": True}, **fields
    )
    assert (
        last.choices == [] and last.usage.prompt_tokens_details.cached_tokens == expected["prompt_tokens"] - 1
    )


def test_choices_stops_and_logprobs(server):
    fields = {
        "model": "tiny",
        "messages": ASK,
        "max_tokens": 30,
        "temperature": 1,
        "logprobs": True,
        "top_logprobs": 3,
        **ENDLESS,
    }
    reply = valid(server.openai.chat.completions.create(n=3, seed=7, **fields))
    assert (
        len({choice.message.content for choice in reply.choices}) == 3 and reply.usage.completion_tokens == 90
    )
    assert (
        server.openai.chat.completions.create(seed=9, **fields).choices[0].logprobs
        == reply.choices[2].logprobs
    )
    for choice in reply.choices:
        assert (
            bytes(byte for token in choice.logprobs.content for byte in token.bytes).decode(errors="replace")
            == choice.message.content
        )
        assert all(
            token.logprob <= token.top_logprobs[0].logprob >= token.top_logprobs[2].logprob
            for token in choice.logprobs.content
        )
    chunks = server.openai.chat.completions.create(seed=7, stream=True, **fields)
    assert [
        token for chunk in chunks if chunk.choices[0].logprobs for token in chunk.choices[0].logprobs.content
    ] == reply.choices[0].logprobs.content
    text = reply.choices[0].message.content
    stop = next(letter for letter in text[3:] if letter.isascii())
    [cut] = server.openai.chat.completions.create(seed=7, stop=["never said", stop], **fields).choices
    assert (cut.message.content, cut.finish_reason) == (text.split(stop)[0], "stop")


def test_logprobs_are_the_models_own(zubda, model, server, tmp_path):
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    zubda.json(
        "eval",
        model,
        "--text",
        tmp_path / "text.txt",
        "--context",
        20,
        "--chunks",
        1,
        "--save-logits",
        tmp_path / "logits.npy",
    )
    logits = np.load(tmp_path / "logits.npy")[0, -1].astype(np.float64)
    reply = valid(
        server.openai.completions.create(
            model="tiny", prompt=tiny.TEXT[:19], max_tokens=1, logprobs=2, temperature=0, logit_bias={65: 100}
        )
    )
    assert reply.choices[0].logprobs.token_logprobs == [
        pytest.approx(logits[65] - np.log(np.exp(logits).sum()), abs=1e-6)
    ]


def test_completions(server):
    tokens = server.post("/tokenize", content="A ferry", add_special=True)["tokens"]
    assert tokens == tiny.byte_tokenizer().encode("A ferry").ids
    both = server.openai.completions.create(model="tiny", prompt=["A ferry", "A sheep"], echo=True, **ENDLESS)
    assert both.usage.completion_tokens == 32 and both.choices[1].text.startswith("A sheep")
    chunks = server.openai.completions.create(model="tiny", prompt=tokens, stream=True, **ENDLESS)
    assert "A ferry" + "".join(chunk.choices[0].text for chunk in chunks) == both.choices[0].text


@pytest.mark.parametrize(("field", "value"), [("top_p", 0.9), ("top_k", 30), ("min_p", 0.01)])
def test_a_filter_asks_for_sampling_as_in_run(zubda, model, server, field, value):
    def answer(**fields):
        reply = server.openai.chat.completions.create(
            model="tiny", messages=ASK, max_tokens=12, seed=3, extra_body=fields
        )
        return reply.choices[0].message.content

    flags = ["--max-tokens=12", "--seed=3", f"--{field.replace('_', '-')}={value}"]
    assert answer(**{field: value}) == zubda.json("run", model, ASK[0]["content"], *flags)["text"] != answer()
    assert answer(temperature=0, **{field: value}) == answer()


def test_the_three_dialects_say_the_same(server):
    chat = server.openai.chat.completions.create(
        model="tiny", messages=[{"role": "developer", "content": "Be brief."}, *ASK], max_tokens=20, **ENDLESS
    )
    response = valid(
        server.openai.responses.create(
            model="tiny",
            instructions="Be brief.",
            input=ASK[0]["content"],
            max_output_tokens=20,
            extra_body=ENDLESS,
        )
    )
    fields = {"model": "tiny", "system": [{"type": "text", "text": "Be brief."}], "messages": ASK}
    message = valid(server.anthropic.messages.create(max_tokens=20, extra_body=ENDLESS, **fields))
    assert chat.choices[0].message.content == response.output_text == message.content[0].text
    assert (chat.choices[0].finish_reason, response.status, message.stop_reason) == (
        "length",
        "incomplete",
        "max_tokens",
    )
    assert (
        message.usage.input_tokens + message.usage.cache_read_input_tokens
        == chat.usage.prompt_tokens
        == server.anthropic.messages.count_tokens(**fields).input_tokens
    )


def test_chat_tools_and_reasoning(puppet):
    fields = {"model": "any", "tools": [{"type": "function", "function": TOOL}], **puppet.say(range(5))}
    [whole] = valid(puppet.openai.chat.completions.create(messages=ASK, **fields)).choices
    with puppet.openai.chat.completions.stream(messages=ASK, **fields) as stream:
        [streamed] = stream.get_final_completion().choices
    for choice in (whole, streamed):
        assert (choice.message.reasoning_content, choice.message.content, choice.finish_reason) == (
            "Is it wet?",
            "Let me look.",
            "tool_calls",
        )
        assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == CALLS
    assert (
        len(
            puppet.openai.chat.completions.create(messages=ASK, parallel_tool_calls=False, **fields)
            .choices[0]
            .message.tool_calls
        )
        == 1
    )
    assert (
        "<tool_call>"
        in puppet.openai.chat.completions.create(messages=ASK, tool_choice="none", **fields)
        .choices[0]
        .message.content
    )

    later = [
        *ASK,
        whole.message.to_dict(),
        *({"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in whole.message.tool_calls),
    ]
    assert (
        puppet.openai.chat.completions.create(messages=later, **fields | puppet.say([5]))
        .choices[0]
        .finish_reason
        == "stop"
    )
    tokens = puppet.post("/tokenize", messages=later, tools=fields["tools"])["tokens"]
    prompt = puppet.post("/v1/completions", prompt=tokens, echo=True, max_tokens=0)["choices"][0]["text"]
    assert prompt.count("Rain") == 2 and "Today's" in prompt and '"city":"Oslo"' in prompt


def test_responses_tools_and_reasoning(puppet):
    fields = {
        "model": "any",
        "tools": [{"type": "function", "strict": False, **TOOL}],
        "extra_body": puppet.say(range(5)),
    }
    whole = valid(puppet.openai.responses.create(input=ASK, **fields))
    events = [valid(event) for event in puppet.openai.responses.create(input=ASK, stream=True, **fields)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta")
        == "Let me look."
    )
    with puppet.openai.responses.stream(input=ASK, **fields) as stream:
        streamed = stream.get_final_response()
    for output in (
        whole.output,
        streamed.output,
        [event.item for event in events if event.type == "response.output_item.done"],
    ):
        assert [item.content[0].text for item in output[:2]] == ["Is it wet?", "Let me look."]
        assert [json.loads(item.arguments) for item in output[2:]] == CALLS
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "Rain"}
        for item in whole.output[2:]
    ]
    later = puppet.openai.responses.create(
        input=[*ASK, *whole.output, *results], **fields | {"extra_body": puppet.say([5])}
    )
    assert later.output_text.startswith("<img") and later.usage.input_tokens > whole.usage.input_tokens + 100


def test_messages_tools_and_reasoning(puppet):
    fields = {
        "model": "any",
        "max_tokens": 99,
        "tools": [{"name": "weather", "input_schema": PARAMETERS}],
        "extra_body": puppet.say(range(5)),
    }
    whole = valid(puppet.anthropic.messages.create(messages=ASK, **fields))
    with puppet.anthropic.messages.stream(messages=ASK, **fields) as stream:
        streamed = stream.get_final_message()
    for message in (whole, streamed):
        thought, text, *calls = message.content
        assert (thought.thinking, text.text, [call.input for call in calls]) == (
            "Is it wet?",
            "Let me look.",
            CALLS,
        )
        assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", 5)
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "Rain"} for call in whole.content[2:]
    ]
    later = [*ASK, {"role": "assistant", "content": whole.content}, {"role": "user", "content": results}]
    answer = puppet.anthropic.messages.create(
        messages=later, stop_sequences=["onerror"], **fields | {"extra_body": puppet.say([5])}
    )
    assert (answer.content[0].text, answer.stop_reason, answer.stop_sequence) == (
        "<img src=x ",
        "stop_sequence",
        "onerror",
    )


def test_forced_calls_and_formats_hold_even_for_a_random_model(server):
    class Place(pydantic.BaseModel):
        code: str = pydantic.Field(pattern="^[A-Z]{3}$")
        depth: int = pydantic.Field(ge=-5, lt=40)

    other = {"type": "function", "function": {"name": "rest"}}
    named = {"type": "function", "function": {"name": "weather"}}
    [call] = (
        server.openai.chat.completions.create(
            model="tiny",
            messages=ASK,
            tools=[other, {"type": "function", "function": TOOL}],
            tool_choice=named,
        )
        .choices[0]
        .message.tool_calls
    )
    assert json.loads(call.function.arguments)["city"] in ("Oslo", "Bern")
    [use] = server.anthropic.messages.create(
        model="tiny",
        max_tokens=200,
        messages=ASK,
        tools=[{"name": "weather", "input_schema": PARAMETERS}],
        tool_choice={"type": "any"},
    ).content
    assert use.input["city"] in ("Oslo", "Bern")
    place = (
        server.openai.chat.completions.parse(model="tiny", messages=ASK, response_format=Place)
        .choices[0]
        .message.parsed
    )
    assert (
        isinstance(place, Place)
        and server.openai.responses.parse(model="tiny", input=ASK, text_format=Place).output_parsed == place
    )


def test_embeddings_and_classes(zubda, server, tmp_path):
    expected = [
        result["embedding"]
        for result in zubda.json("embed", server.embedder, *tiny_encoders.TEXTS[:3])["results"]
    ]
    for options in ({}, {"encoding_format": "float"}):
        reply = server.openai.embeddings.create(model="any", input=tiny_encoders.TEXTS[:3], **options)
        assert [item.embedding for item in reply.data] == expected and reply.usage.prompt_tokens > 10
    with pytest.raises(openai.BadRequestError, match="24 tokens"):
        server.openai.embeddings.create(model="any", input="a " * 99)

    file = tiny_encoders.write_inputs(tmp_path, "vit")[0]
    [ours] = server.post(
        "/v1/classify", input="data:image/png;base64," + base64.b64encode(file.read_bytes()).decode(), top=2
    )["data"]
    assert ours["top"] == zubda.json("classify", server.classifier, file, "--top", 2)["results"][0]["top"]
    assert server.send("/v1/classify", {"input": str(file)}).status == 400


def test_a_classifier_is_served_alone(start, tmp_path):
    with start(tiny_encoders.write_encoder(tmp_path, "bert")) as alone:
        assert alone.post("/v1/classify", input=["a", "b"])["data"][1]["label"] in tiny_encoders.LABELS
        assert alone.send("/v1/chat/completions", {"messages": ASK}).status == 404


def test_models(server):
    assert valid(server.openai.models.retrieve("tiny")).id == "tiny"
    assert [model.id for model in server.anthropic.models.list()] == [
        model.id for model in server.openai.models.list()
    ]
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("absent")
