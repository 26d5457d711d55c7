"""Each family's chain of steps, on a small trained vocabulary."""

import pytest
from tokenizer_families import FAMILIES
from tokenizer_kit import random_texts


@pytest.fixture(params=FAMILIES)
def pair(request, make_pair):
    return make_pair(FAMILIES[request.param]())


def test_encoding(pair):
    texts = random_texts(3, 600, pair.added)
    pair.check_encoding([*texts, "".join(texts), " " * 5000 + "x", "a" * 5001])
    pair.check_encoding(texts, literal=True)


def test_decoding(pair):
    pair.check_decoding(pair.random_ids(4, 300))


def test_special_tokens_around_a_text(pair):
    [answer] = pair.ask([{"ids": pair.reference_ids("the end")}])
    assert answer["with_special_tokens"] == pair.reference.encode("the end").ids


def test_a_continuation_completes_its_prompt(pair):
    prompts = [pair.reference_ids(text) for text in random_texts(5, 100, pair.added)]
    ids = pair.reference_ids("the and \U0001f600\n")
    answers = pair.ask([{"preceding": prompt, "ids": ids} for prompt in prompts])
    for prompt, answer in zip(prompts, answers, strict=True):
        assert pair.reference.decode(prompt) + "".join(answer["pieces"]) == pair.reference.decode(
            prompt + ids
        )
