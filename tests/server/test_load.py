"""Mixed load, with clients that go and requests that are wrong. ZUBDA_TEST_LOAD_SECONDS makes it longer."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import tiny_models as tiny
from schemas import random_schema

SECONDS = float(os.environ.get("ZUBDA_TEST_LOAD_SECONDS", 6))
ODD_VALUES = [None, -1, 1e99, "", "x", [], [[]], {}, {"type": None}, True]


def random_request(rng):
    text = tiny.TEXT[: rng.randrange(1, 300)] + str(rng.random())
    messages, limit = [{"role": "user", "content": text}], rng.randrange(60)
    tools = [{"name": "act", "input_schema": random_schema(rng)}]
    path, body = rng.choice(
        [
            ("/v1/chat/completions", {"messages": messages, "n": 2, "logprobs": True, "max_tokens": limit}),
            ("/v1/completions", {"prompt": text, "stop": ["e"], "response_format": {"type": "json_object"}}),
            ("/v1/responses", {"input": messages, "max_output_tokens": limit}),
            (
                "/v1/messages",
                {"messages": messages, "tools": tools, "tool_choice": {"type": "any"}, "max_tokens": limit},
            ),
            ("/v1/embeddings", {"input": [text], "truncate": True}),
        ]
    )
    return path, body | {"stream": rng.random() < 0.5 and path != "/v1/embeddings", "temperature": 1}


def spoil(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoil(value[key], rng)
    return value


def test_mixed_load(server):
    def client(seed, seconds):
        rng, end, count = random.Random(seed), time.monotonic() + seconds, 0
        while time.monotonic() < end:
            (path, body), fate, count = random_request(rng), rng.random(), count + 1
            if fate < 0.2:
                with server.begin(path, **body):
                    time.sleep(rng.random() / 50)
            elif fate < 0.25:
                server.connect(rng.randbytes(rng.randrange(200))).close()
            elif fate < 0.55:
                response = server.send(path, json.dumps(spoil(body, rng)).encode())
                assert response.status in (200, 400), response.text
            else:
                response = server.send(path, body)
                assert response.status == 200 or "context holds" in response.text, response.text
        return count

    memory = []
    for phase in range(3):
        with ThreadPoolExecutor(12) as pool:
            count = sum(pool.map(client, range(12 * phase, 12 * phase + 12), [SECONDS / 3] * 12))
        server.wait_for(requests_running=0, requests_waiting=0)
        memory.append(server.metrics()["resident_bytes"])
        print(f"{count} requests; {memory[-1] / 1e6:.1f} MB")
    assert memory[2] < 1.2 * memory[1]
