"""Character classes and normal forms, on every character of the planes that Unicode has assigned."""

import random
import unicodedata

import pytest
from tokenizer_families import byte_bpe, byte_level, pre_sequence, split, step

ALL = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200)]))
# Few of these, to save time: all but the ends of the ranges that are uniform.
UNIFORM = [(0x3500, 0x4D00), (0x4F00, 0x9F00), (0xAD00, 0xD700), (0xE100, 0xF800), (0x20100, 0x2A600)]
CHARACTERS = "".join(c for c in ALL if not any(first < ord(c) < last for first, last in UNIFORM))
CLASSES = [
    r"\p{L}",
    r"\p{N}",
    r"\p{M}",
    r"\p{P}",
    r"\p{S}",
    r"\p{Lu}",
    r"\p{Ll}",
    r"[\p{Lt}\p{Lm}]",
    r"\s",
    r"\S",
    r"[\p{Han}]",
    r"[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]",
]
NO_MERGES = {"merges": []}


@pytest.mark.parametrize("members", [*CLASSES, r"\w", r"\d"])
def test_class(make_pair, members):
    cut = split(members + "+", "Removed", invert=True)
    make_pair(byte_bpe(cut, model=NO_MERGES)).check_encoding([CHARACTERS])


def test_digits(make_pair):
    # Each cut shows as a space.
    cuts = pre_sequence(step("Digits", individual_digits=True), byte_level(False, add_prefix_space=True))
    make_pair(byte_bpe(pre_tokenizer=cuts, model=NO_MERGES)).check_encoding([CHARACTERS])


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_form(make_pair, form):
    early = [c for c in CHARACTERS if c < "\U00020000"]
    # Between marks of the highest and the lowest class, a character of any other class moves them.
    maybe_marks = [
        c for c in early if unicodedata.category(c) in ("Mn", "Mc") or "\U00010e00" < c < "\U00012000"
    ]
    between_marks = "".join(f"a\u0345{c}\u0334" for c in maybe_marks)
    decomposed = [unicodedata.normalize("NFD", c) for c in early if unicodedata.decomposition(c)]
    parts = sorted({*"".join(d for d in decomposed if len(d) > 1), *"\uac00\u1100\u1161\u11a7\u11a8"})
    shuffled = "".join(random.Random(9).choices(parts, k=30_000))
    pair = make_pair(byte_bpe(pre_tokenizer=byte_level(False), normalizer=step(form), model=NO_MERGES))
    pair.check_encoding([CHARACTERS, between_marks, "".join(decomposed), shuffled])
