"""SmolLM2-135M against stored outputs of transformers."""

import json

import numpy as np
import pytest
import tiny_models as tiny
from logits import evaluate, log_softmax, runnable_instruction_sets

FACTS = json.loads((tiny.STORED / "real-model.json").read_text())


@pytest.fixture(scope="module")
def model(hub_folder):
    return hub_folder(FACTS["model"])


def test_answers_as_transformers_does(zubda, model):
    answer = zubda.json(
        "run", FACTS["model"], FACTS["question"], "--max-tokens", 32, env={"HF_HUB_OFFLINE": "1"}
    )
    assert answer["prompt_tokens"] == FACTS["prompt_tokens"]
    assert (answer["tokens"], answer["text"]) == (FACTS["answer_tokens"], FACTS["answer"])
    assert answer["weight_form"] == "exact" and answer["bits_per_weight"] < 11.35


def test_probabilities_agree(zubda, model, tmp_path):
    logits = evaluate(zubda, model, tiny.TEXT, tmp_path, 64, "--kv", "f32")[1]
    ours = np.take_along_axis(log_softmax(logits), np.array(FACTS["likeliest_tokens"]), axis=-1)
    assert np.abs(ours - FACTS["log_probabilities"]).max() < 1e-3


def test_one_hash_however_it_is_run(zubda, model, tmp_path):
    ways = [["--weights", "plain"], ["--threads", 1, "--batch", 7], ["--threads", 3, "--batch", 1]]
    ways += [["--isa", isa] for isa in runnable_instruction_sets(zubda, model)]
    assert (
        len({evaluate(zubda, model, tiny.TEXT, tmp_path, 40, *flags)[0]["logits_hash"] for flags in ways})
        == 1
    )
