"""Greedy answers that depend on how generation is done. transformers' own are in reference/stored."""

import json

import tiny_models as tiny

PROMPT = "The ferry leaves at nine."
NEW_TOKENS = 40
# With a prompt of 26 tokens, the long factors come never, during the answer, at once and before it.
ORIGINAL_LENGTHS = [200, 45, 26, 25]
SETTINGS = {
    "none": {},
    "no-repeat": {"no_repeat_ngram_size": 1},
    "suppress": {"suppress_tokens": list(range(0, 250, 2))},
    "begin-suppress": {"begin_suppress_tokens": list(range(250))},
    "bad-words": {"bad_words_ids": [[first, second] for first in range(0, 256, 2) for second in range(128)]},
    "min-new-tokens": {"eos_token_id": [*range(200), tiny.EOS], "min_new_tokens": 9},
    "min-length": {"eos_token_id": [*range(200), tiny.EOS], "min_length": 33},
    "max-new-tokens": {"max_new_tokens": 7},
    "max-length": {"max_length": 31},
}
CASES = [*(f"longrope-{length}" for length in ORIGINAL_LENGTHS), *SETTINGS]


def write_model(folder, case):
    if case in SETTINGS:
        model = tiny.write_model(folder)
    else:
        model = tiny.write_model(
            folder, "phi3-short", original_max_position_embeddings=int(case.split("-")[1])
        )
    settings = SETTINGS.get(case, {})
    limit = {} if "max_length" in settings else {"max_new_tokens": NEW_TOKENS}
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": tiny.EOS} | limit | settings))
    return model
