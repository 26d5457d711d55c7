"""A large prompt, text or schema is refused within the budget, and then runs in the budget that is named."""

import json
import os
import subprocess
import sys

import pytest
import tiny_models as tiny
from budgets import named_minimum

SMALL = 45_000_000
WORD = "ab" * 600_000
ZEROS = "[" + "0," * 500_000 + "0]"
SCORING = "--context 16 --chunks 1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its merges make one word of WORD."""
    folder = tiny.write_model(tmp_path_factory.mktemp("model"))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["ab"], vocabulary["ba"] = vocabulary.pop("ā"), vocabulary.pop("Ă")
    tokenizer["model"]["merges"] = [["a", "b"], ["b", "a"]]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def measured(words, **options):
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *map(str, words)], capture_output=True, text=True, **options
    )
    return done, 1024 * int(done.stderr.split()[-1])


@pytest.mark.parametrize(
    ("line", "name", "content", "ending"),
    [
        ("run MODEL", "in.txt", WORD, "context holds"),
        ("run MODEL --raw", "in.txt", "a b " * 500_000, "context holds"),
        ("run MODEL --max-tokens 1 --schema FILE", "in.json", f'{{"examples": {ZEROS}}}', ""),
        (f"eval MODEL --text FILE {SCORING}", "in.txt", WORD, ""),
        (f"eval MODEL --text /dev/stdin {SCORING}", "in.txt", "a b " * 500_000, ""),
        (f"eval MODEL --text FILE {SCORING}", "in.jsonl", f'{{"text": "{"a b " * 9}", "ids": {ZEROS}}}', ""),
        ("tokenize MODEL --file FILE", "in.txt", WORD, ""),
        ("tokenize MODEL --file -", "in.txt", "a b " * 500_000, ""),
    ],
    ids=lambda value: value[:24],
)
def test_commands_hold_the_budget(zubda, model, tmp_path, line, name, content, ending):
    (tmp_path / name).write_text(content)
    words = [
        zubda.path,
        *({"MODEL": model, "FILE": tmp_path / name}.get(word, word) for word in line.split()),
    ]
    piped = "hi" if "FILE" in line else content
    done, peak = measured([*words, "--ram", SMALL], input=piped)
    assert done.returncode == 1 and peak <= SMALL
    for _ in range(2):  # A file's size is judged first, and then what it holds.
        if "too little" in done.stderr:
            ram = named_minimum(done.stderr)
            done, peak = measured([*words, "--ram", ram], input=piped)
            assert peak <= ram
    assert ending in done.stderr and done.returncode == (1 if ending else 0), done.stderr


@pytest.mark.parametrize("line", ["run", "tokenize --file -", "eval --text /dev/stdin"])
def test_an_endless_pipe_is_refused_within_the_budget(zubda, model, line):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        done, peak = measured([zubda.path, *line.split(), model, "--ram", SMALL], stdin=endless.stdout)
    assert done.returncode == 1 and "raise --ram" in done.stderr and peak <= SMALL


def test_the_library_holds_the_budget(zubda, model):
    code = f"""
import zubda
text, word, schema = "é b " * 10_000_000, "ab" * 1_500_000, '{{"examples": [' + "0," * 500_000 + "0]}}"
model = zubda.load("{model}", ram="140M")
for call in [
    lambda: model.tokenize(text), lambda: model.tokenize(word), lambda: model.generate(text),
    lambda: model.logits(text), lambda: model.chat(text), lambda: model.chat("Hi", schema=schema),
]:
    try:
        call()
    except zubda.Error as error:
        print("memory is too little" in str(error))
print(len(model.chat("Hi", max_tokens=1, schema={{"enum": ["yes"]}}).tokens))
"""
    environment = os.environ | {"PYTHONPATH": str(zubda.path.parent / "python")}
    done, peak = measured([sys.executable, "-c", code], env=environment)
    assert done.stdout.split() == ["True"] * 6 + ["1"] and peak <= 140_000_000, done.stderr
