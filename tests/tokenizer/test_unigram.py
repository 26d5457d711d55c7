import json

import pytest
from tokenizer_kit import random_texts
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

CHARACTERS = " ".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))


@pytest.fixture(scope="module", params=["FacebookAI/xlm-roberta-base", "google-t5/t5-small"])
def published(request, open_pair, hub_folder):
    return open_pair(hub_folder(request.param, weights=False))


def test_a_published_file(published):
    published.check_encoding([*random_texts(1, 1500, published.added), CHARACTERS, "ferry" * 4000])
    published.check_decoding(published.random_ids(2, 300))


def test_a_special_token_in_a_users_text_stays_text(published):
    text = "a </s> b \uff1c/s\uff1e"
    (answer,) = published.ask([{"text": text, "literal": [[0, len(text.encode())]]}])
    assert published.reference.token_to_id("</s>") not in answer["ids"]


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_ties_and_unknown_characters(make_pair, byte_fallback):
    pieces = [
        ("<unk>", 0.0),
        ("\u2581", -1.0),
        ("a", -1.0),
        ("b", -1.0),
        ("aa", -2.0),
        ("ab", -2.0),
        ("the", -3.0),
    ]
    pieces += [(f"<0x{byte:02X}>", -9.0) for byte in range(0xF0)]
    tokenizer = Tokenizer(models.Unigram(pieces, 0, byte_fallback))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    make_pair(json.loads(tokenizer.to_str())).check_encoding(random_texts(4, 800, ["aaab", "aaaaa"]))
