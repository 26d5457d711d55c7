"""Tiny nets with a setting changed in their folders. encoders/generate.py stores their libraries' outputs."""

import json

import tiny_encoders as tiny

ENCODING = "config_sentence_transformers.json"
TRANSFORMER = "sentence_bert_config.json"
POOLING = "1_Pooling/config.json"
TOKENIZER = "tokenizer_config.json"
TEXTS = [*tiny.TEXTS, "The FERRY " + "a b c " * 30 + "sheep"]
# Short, then too long for 80 positions: in the second text, in the first, and in both.
PAIRS = [
    ("the ferry", "a sheep"),
    ("a sheep", "the ferry"),
    ("the", "a b c " * 30),
    ("a b c " * 30, "the"),
    ("a b " * 45, "c d " * 50),
    ("a b " * 50, "c d " * 45),
]
SAVED_BY_TIMM = {"in_chans": 3, "num_classes": 5, "global_pool": "avg"}

# A name, then its case and the changes to each file.
HONOURED = {
    "prompt": ("embedder-mean", {ENCODING: {"prompts": {"q": "ferry: "}, "default_prompt_name": "q"}}),
    "prompt-with-token": (
        "embedder-cls",
        {ENCODING: {"prompts": {"q": "a[SEP]"}, "default_prompt_name": "q"}},
    ),
    "truncate-dim": ("embedder-mean", {ENCODING: {"truncate_dim": 20}}),
    "lower-case": (
        "embedder-mean",
        {TOKENIZER: {"do_lower_case": False}, TRANSFORMER: {"do_lower_case": True}},
    ),
    "cut-left": ("embedder-mean", {TOKENIZER: {"truncation_side": "left"}}),
    "pooling-list": ("embedder-mean", {POOLING: {"pooling_mode": ["max"]}}),
    "timm-saved": ("timm", {"config.json": {"model_args": SAVED_BY_TIMM}}),
    "timm-arguments": (
        "timm",
        {"config.json": {"model_args": {"global_pool": "max", "act_layer": "silu", "drop_rate": 0.5}}},
    ),
}


def write_changed(folder, case, changes):
    tiny.write_encoder(folder, case)
    return change(folder, changes)


def change(folder, changes):
    for name, values in changes.items():
        file = folder / name
        merges = file.exists() and isinstance(values, dict)
        tiny.write_json(file, json.loads(file.read_text()) | values if merges else values)
    return folder


def write_inputs(folder, case):
    return tiny.write_inputs(folder, case) if tiny.takes_pictures(case) else TEXTS
