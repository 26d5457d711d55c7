"""Small trained tokenizers with the steps of the families whose real files the tests do not download."""

import functools
import json

from tokenizer_kit import random_texts
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

MARK = "\u2581"
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN = LLAMA3.replace("{1,3}", "")
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]
DEEPSEEK2 = [r"[\r\n]", r"\s?\p{L}+", r"\s?[!-/:-~\u3000-\u3002]+", r"\s+$", "[\u0800-\u9fa5\uac00-\ud7ff]+"]


def step(kind, **fields):
    return {"type": kind, **fields}


def byte_level(use_regex=True, add_prefix_space=False):
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(old, new, kind="String"):
    return step("Replace", pattern={kind: old}, content=new)


def metaspace(scheme, split):
    return step("Metaspace", replacement=MARK, prepend_scheme=scheme, split=split)


def pre_sequence(*steps):
    return step("Sequence", pretokenizers=list(steps))


def added(content, *flags):
    names = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    return {"id": 0, "content": content, **{name: name in flags for name in names}}


def template(*pieces):
    return step(
        "TemplateProcessing",
        single=[
            {"Sequence" if piece == "A" else "SpecialToken": {"id": piece, "type_id": 0}} for piece in pieces
        ],
        pair=[],
        special_tokens={name: {"id": name, "ids": [i], "tokens": [name]} for i, name in enumerate(SPECIAL)},
    )


SPECIAL = ["<unk>", "<s>", "</s>"]


@functools.cache
def trained(bytes_as_characters):
    tokenizer = Tokenizer(models.BPE())
    if bytes_as_characters:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(use_regex=False)
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": SPECIAL}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        options = {
            "limit_alphabet": 70,
            "special_tokens": SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)],
        }
    # Trained on uncut text, so that a wrong cut changes the ids.
    trainer = trainers.BpeTrainer(vocab_size=2000, show_progress=False, **options)
    tokenizer.train_from_iterator(random_texts(0, 1500), trainer)
    return json.loads(tokenizer.to_str())["model"]


def assemble(model, tokens, stages):
    return {
        "version": "1.0",
        "model": model,
        "added_tokens": [*(added(t, "special") for t in SPECIAL), *tokens],
    } | stages


def byte_bpe(*cuts, model=None, tokens=(), **stages):
    pre_tokenizer = pre_sequence(*cuts, byte_level(use_regex=not cuts))
    stages = {"pre_tokenizer": pre_tokenizer, "decoder": byte_level()} | stages
    return assemble(trained(True) | (model or {}), tokens, stages)


def sentencepiece(model=None, tokens=(), **stages):
    decoders = [
        replace(MARK, " "),
        step("ByteFallback"),
        step("Fuse"),
        step("Strip", content=" ", start=1, stop=0),
    ]
    stages = {"decoder": step("Sequence", decoders=decoders), "post_processor": template("<s>", "A")} | stages
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | (model or {})
    return assemble(trained(False) | options, tokens, stages)


LLAMA2_NORMALIZER = step("Sequence", normalizers=[step("Prepend", prepend=MARK), replace(" ", MARK)])

FAMILIES = {
    "llama2": lambda: sentencepiece(normalizer=LLAMA2_NORMALIZER),
    "llama3": lambda: byte_bpe(
        split(LLAMA3),
        model={"ignore_merges": True, "merges": trained(True)["merges"][::2]},
        post_processor=step("Sequence", processors=[byte_level(), template("<s>", "A")]),
    ),
    "mistral": lambda: sentencepiece(
        pre_tokenizer=metaspace("first", False), tokens=[added("[INST]", "special")]
    ),
    "tekken": lambda: byte_bpe(split(TEKKEN), post_processor=template("<s>", "A", "</s>")),
    "qwen": lambda: byte_bpe(split(QWEN), normalizer=step("NFC"), tokens=[added("<think>")]),
    "gemma3": lambda: sentencepiece(
        normalizer=replace(" ", MARK),
        pre_tokenizer=step("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False),
        decoder=step("Sequence", decoders=[replace(MARK, " "), step("ByteFallback"), step("Fuse")]),
        tokens=[added(character * count) for character in ("\n", MARK) for count in (2, 3, 4)],
    ),
    "phi3": lambda: sentencepiece(
        normalizer=LLAMA2_NORMALIZER,
        tokens=[added("<|user|>", "special", "rstrip")],
        post_processor=template("A"),
    ),
    "olmoe": lambda: byte_bpe(
        normalizer=step("NFC"), tokens=[added(" " * count, "normalized") for count in range(2, 25)]
    ),
    "deepseek2": lambda: byte_bpe(*map(split, DEEPSEEK2), step("Digits", individual_digits=True)),
    "deepseek3": lambda: byte_bpe(
        *map(split, DEEPSEEK3),
        normalizer=step("Sequence", normalizers=[]),
        tokens=[added("<\uff5cUser\uff5c>", "normalized"), added(f"<\uff5cend{MARK}of\uff5c>", "special")],
    ),
}
