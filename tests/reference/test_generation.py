"""Answers are those of transformers' generate, from `run` and from the server."""

import json

import generation_cases as cases
import pytest
import tiny_models as tiny
from servers import Server

EXPECTED = json.loads((tiny.STORED / "generation.json").read_text())


def test_each_case_tells_something_apart():
    assert len({tuple(EXPECTED[case]) for case in cases.CASES}) == len(cases.CASES)


@pytest.mark.parametrize("case", cases.CASES)
@pytest.mark.parametrize("flags", [[], ["--speculate", "on", "--batch", 8]], ids=["plain", "guessing"])
def test_run_gives_the_same_tokens(zubda, tmp_path, case, flags):
    model = cases.write_model(tmp_path, case)
    assert zubda.json("run", model, "--raw", cases.PROMPT, "--kv", "f32", *flags)["tokens"] == EXPECTED[case]


@pytest.mark.parametrize("case", ["longrope-45", "longrope-25", "bad-words"])
def test_the_server_agrees_whatever_it_has_cached(zubda, tmp_path, case):
    model = cases.write_model(tmp_path, case)
    with Server(zubda.path, model, "--kv", "f32", "--batch", 8) as server:
        for other in (cases.PROMPT * 3, cases.PROMPT[:9], cases.PROMPT):
            server.post("/v1/completions", prompt=other, max_tokens=3)
            reply = server.post("/v1/completions", prompt=cases.PROMPT, n=2)
            assert {choice["text"] for choice in reply["choices"]} == {
                tiny.byte_tokenizer().decode(EXPECTED[case])
            }


@pytest.mark.parametrize(
    "setting", [{"num_beams": 4}, {"sequence_bias": [[[5], 2.0]]}, {"do_sample": True, "eta_cutoff": 0.1}]
)
def test_other_searches_are_refused_by_name(zubda, tmp_path, setting):
    model = tiny.write_model(tmp_path)
    (model / "generation_config.json").write_text(json.dumps(setting))
    assert f"generation_config.json: {list(setting)[-1]} is not supported" in zubda.fails("run", model, "a")
