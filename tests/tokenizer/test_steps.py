"""Every option of every step, one at a time."""

import itertools
import random

import pytest
from tokenizer_families import (
    LLAMA2_NORMALIZER,
    MARK,
    added,
    byte_bpe,
    byte_level,
    metaspace,
    pre_sequence,
    replace,
    sentencepiece,
    split,
    step,
    trained,
)
from tokenizer_kit import random_texts

TEXTS = random_texts(6, 300, ["<s>"])
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]


@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("regex", [r"\s|a", r"a*"])
def test_split(make_pair, behavior, invert, regex):
    make_pair(byte_bpe(split(regex, behavior, invert))).check_encoding(TEXTS)


@pytest.mark.parametrize(
    "regex",
    [
        r"^.|.$",
        r"\A.|.\z|\n\Z",
        r"\w+|\D",
        r"[\w-]+|\W",
        r"\P{L}{2,}?|\p{^N}",
        r"[\S\v]{2}|\x20\x{61}|{",
        r"(?<=a)(?>b+)",
    ],
)
def test_regex_dialect(make_pair, regex):
    make_pair(byte_bpe(split(regex, "Removed"))).check_encoding(TEXTS)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        byte_level(add_prefix_space=True),
        pre_sequence(step("Digits", individual_digits=False), byte_level(False, add_prefix_space=True)),
    ],
)
def test_byte_level_prefix(make_pair, pre_tokenizer):
    make_pair(byte_bpe(pre_tokenizer=pre_tokenizer)).check_encoding(TEXTS)


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("cut", [False, True])
def test_metaspace(make_pair, scheme, cut):
    pre_tokenizer = pre_sequence(step("Digits", individual_digits=True), metaspace(scheme, cut))
    pair = make_pair(sentencepiece(pre_tokenizer=pre_tokenizer, decoder=metaspace(scheme, cut)))
    pair.check_encoding(TEXTS)
    pair.check_decoding(pair.random_ids(7, 100))


@pytest.mark.parametrize(
    "normalizer",
    [
        *(step(form) for form in ["NFC", "NFD", "NFKC", "NFKD"]),
        *(
            step("Strip", strip_left=left, strip_right=right)
            for left, right in [(True, False), (False, True)]
        ),
        step("Sequence", normalizers=[step("Strip", strip_left=True, strip_right=True), LLAMA2_NORMALIZER]),
        replace(r"\s+", "_", "Regex"),
        replace(r"b*", "-", "Regex"),
        replace("'", ""),
    ],
)
def test_normalizer(make_pair, normalizer):
    make_pair(sentencepiece(normalizer=normalizer, pre_tokenizer=metaspace("first", False))).check_encoding(
        TEXTS
    )


@pytest.mark.parametrize("unknown", [None, "<unk>"])
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_unknown_characters(make_pair, unknown, fuse, fallback):
    vocab = {token.replace("<0xE2>", "<gone>"): i for token, i in trained(False)["vocab"].items()}
    model = {"vocab": vocab, "unk_token": unknown, "fuse_unk": fuse, "byte_fallback": fallback}
    make_pair(sentencepiece(model)).check_encoding(TEXTS)


@pytest.mark.parametrize("seed", range(4))
def test_merges_in_any_order(make_pair, seed):
    """Converted SentencePiece files list merges before those that make their parts, and some twice."""
    rng = random.Random(seed)
    tokens = ["".join(letters) for n in range(1, 6) for letters in itertools.product("ab", repeat=n)]
    merges = [f"{token[:cut]} {token[cut:]}" for token in tokens for cut in range(1, len(token))]
    model = {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": rng.choices(merges, k=150)}
    texts = ["".join(rng.choices("ab", [1, seed + 1], k=length)) for length in range(0, 600, 3)]
    make_pair({"model": model, "added_tokens": []}).check_encoding(texts)


@pytest.mark.parametrize("normalizer", [None, step("NFKC"), LLAMA2_NORMALIZER])
@pytest.mark.parametrize("seed", range(4))
def test_added_token_flags(make_pair, normalizer, seed):
    rng = random.Random(seed)
    contents = ["<a>", "<a><b>", "<b>", "a>", "ab", "the", "\ufb01x", "e\u0301", "<a> "]
    flags = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    tokens = [added(content, *(flag for flag in flags if rng.random() < 0.4)) for content in contents]
    pair = make_pair(sentencepiece(normalizer=normalizer, tokens=tokens))
    texts = random_texts(seed, 400, [*contents, "\uff1ca>", " "])
    pair.check_encoding(texts)
    pair.check_encoding(texts, literal=True)


@pytest.mark.parametrize(
    "decoders",
    [
        None,
        [],
        [step("ByteFallback"), metaspace("always", True)],
        [step("Strip", content=MARK, start=2, stop=0), replace("[a-e]+", "_", "Regex")],
        [step("Fuse"), replace(MARK, " "), step("Strip", content=" ", start=2, stop=2)],
    ],
)
def test_decoder(make_pair, decoders):
    decoder = None if decoders is None else step("Sequence", decoders=decoders)
    pair = make_pair(
        sentencepiece(normalizer=LLAMA2_NORMALIZER, decoder=decoder, tokens=[added("ab", "normalized")])
    )
    # The reference panics when Strip's `stop` meets a text of nothing but spaces.
    pair.check_decoding([ids for ids in pair.random_ids(8, 300) if len(ids) > 8])
