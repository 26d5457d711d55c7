"""Runs the tokenizer driver and compares it with the `tokenizers` library."""

import json
import random
import subprocess

from tokenizers import Tokenizer

# Characters and words on which implementations tend to disagree.
FRAGMENTS = [
    *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\v", "\f", "\0", "\x04", "\x1c", "\x7f"],
    *"\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff\ufffd\u2581",
    *["'s", "'S", "'\u017f", "'ll", "'LL", "'re", "'\u212a", "'", '"', "...", "!?", "/", "_", "-", "<", ">"],
    *["the", "The", "THE", " and", "of", "a", "b", "ab", "aaa", "camelCase", "Stra\xdfe", "\u01c5", "\u0130"],
    *["1", "42", "2024", "1234567", "\xb2", "\xbd", "\u0663", "\u2167", "\U00011de0", "\U00011f50"],
    *["\xe9", "e\u0301", "\u0323\u0307", "\u0338", "\u212b", "\ufb01", "\ufdfa", "\uff1c", "\u1dfa"],
    *["\uac00", "\u1100\u1161", "\u11a7", "\u11a8", "\u4e2d\u6587", "\u304b\u3099", "\u0627\u0644"],
    *["\U0001f600", "\U0001f469\u200d\U0001f4bb", "\U00031350", "\u1c89", "\U0010ffff", "<0x41>"],
]


def random_texts(seed, count, extra=(), longest=24):
    """Mixes of FRAGMENTS, `extra` and arbitrary characters."""
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if kind < 0.1:
            code = rng.randrange(rng.choice([0x80, 0x800, 0x10000, 0x20000, 0x110000]))
            return "?" if 0xD800 <= code < 0xE000 else chr(code)
        return rng.choice(extra if extra and kind < 0.3 else FRAGMENTS)

    return ["".join(fragment() for _ in range(rng.randrange(longest))) for _ in range(count)]


class Pair:
    """The two implementations of one tokenizer.json."""

    def __init__(self, driver, folder):
        self.command = [driver, folder]
        self.reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.added = [token.content for _, token in sorted(self.reference.get_added_tokens_decoder().items())]

    def run(self, requests):
        done = subprocess.run(
            self.command, input=json.dumps(requests).encode(), capture_output=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def ask(self, requests):
        return self.run(requests)["answers"]

    def reference_ids(self, text):
        return self.reference.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def check_encoding(self, texts, literal=False):
        self.reference.encode_special_tokens = literal
        requests = [{"text": text, "literal": [[0, len(text.encode())]] if literal else []} for text in texts]
        expected = [self.reference_ids(text) for text in texts]
        self.reference.encode_special_tokens = False
        for text, ids, answer in zip(texts, expected, self.ask(requests), strict=True):
            assert_same(answer["ids"], ids, ascii(text[:200]))

    def check_decoding(self, sequences):
        for ids, answer in zip(sequences, self.ask([{"ids": ids} for ids in sequences]), strict=True):
            assert_same(answer["text"], self.reference.decode(ids), ids)
            assert_same(
                answer["text_with_special"], self.reference.decode(ids, skip_special_tokens=False), ids
            )
            # A piece that split a character would reach us with U+FFFD in its place.
            assert_same("".join(answer["pieces"]), answer["text"], ids)

    def random_ids(self, seed, count):
        """Real encodings with tokens swapped at random, some for ids beyond the vocabulary."""
        rng = random.Random(seed)
        limit = self.reference.get_vocab_size() * 21 // 20
        return [
            [rng.randrange(limit) if rng.random() < 0.15 else token for token in self.reference_ids(text)]
            for text in random_texts(seed, count, self.added)
        ]


def assert_same(actual, expected, context):
    """Shows only the first difference: pytest takes minutes to compare long lists."""
    if actual != expected:
        differences = (i for i, (a, b) in enumerate(zip(actual, expected, strict=False)) if a != b)
        at = next(differences, min(len(actual), len(expected)))
        shown = slice(max(at - 3, 0), at + 6)
        raise AssertionError(f"at {at}: {actual[shown]!a}, expected {expected[shown]!a}, for {context}")
