"""Published tokenizer files. ZUBDA_TEST_TEXTS may name a folder of .txt files to compare on as well."""

import json
import os
import shutil
from pathlib import Path

import pytest
from tokenizer_kit import random_texts

ROOT = Path(__file__).resolve().parents[2]
MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "openai-community/gpt2",
]


@pytest.fixture(scope="module", params=MODELS)
def pair(request, open_pair, hub_folder):
    return open_pair(hub_folder(request.param, weights=False))


def test_documents(pair):
    files = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("src/text/tokenizer/*")])
    if folder := os.environ.get("ZUBDA_TEST_TEXTS"):
        extra = sorted(Path(folder).glob("*.txt"))
        assert extra, f"no .txt files in {folder}"
        files += extra
    pair.check_encoding([file.read_bytes().decode() for file in files])


@pytest.mark.parametrize("literal", [False, True])
def test_random_unicode(pair, literal):
    pair.check_encoding(random_texts(1, 1500, pair.added), literal)


def test_long_words(pair):
    pair.check_encoding([unit * (70_001 // len(unit)) + "x" for unit in [" ", "a", "the", "\n ", "=-"]])


def test_decoding(pair):
    pair.check_decoding(pair.random_ids(2, 500))


def test_size(pair):
    assert pair.run([])["size"] == max(pair.reference.get_vocab().values()) + 1


@pytest.mark.live
@pytest.mark.parametrize("name", MODELS)
def test_transformers_too_ignores_add_bos_token(name, open_pair, hub_folder, tmp_path):
    from transformers import AutoTokenizer

    for file in hub_folder(name, weights=False).glob("*.json"):
        shutil.copyfile(file, tmp_path / file.name)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"add_bos_token": True}))
    pair = open_pair(tmp_path)
    [answer] = pair.ask([{"ids": pair.reference_ids("Hello there")}])
    assert answer["with_special_tokens"] == AutoTokenizer.from_pretrained(tmp_path)("Hello there").input_ids
