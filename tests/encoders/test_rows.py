"""Every input has its row among the results, in its place, and within the budget."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tiny_encoders as tiny

MODEL = "embedder-mean"


def test_a_blank_line_is_an_empty_text(zubda, encoder, outputs, tmp_path):
    texts = ["", "the ferry", "", " ", "sheep", ""]
    (tmp_path / "a.txt").write_text("".join(f"{text}\r\n" for text in texts))
    expected = outputs("embed", encoder(MODEL), *(word for text in texts for word in ("--text", text)))
    assert len(expected) == 6 and np.array_equal(
        outputs("embed", encoder(MODEL), tmp_path / "a.txt"), expected
    )
    piped = zubda.json("embed", encoder(MODEL), stdin=(tmp_path / "a.txt").read_bytes())["results"]
    assert [result["input"] for result in piped] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("quoted.csv", 'text\na\n""\nb\n'),
        ("blank.csv", "\ntext\na\n\nb\n\n\n"),
        ("cells.csv", "id;text\n1;a\n;\n3;b\n;\n;"),
        ("blank.tsv", "text\tlabel\na\t0\n\nb\t1\n"),
        ("blank.jsonl", '{"text": "a"}\n\n{"text": "b"}\n\n'),
        ("null.jsonl", '{"text": "a"}\n{"text": null}\n{"text": "b"}\n'),
        ("broken.jsonl", '{"text": "a"}\n{"text"\n{"text": "b"}\n'),
    ],
)
def test_a_row_without_a_text_keeps_its_place(zubda, encoder, outputs, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    done = zubda("embed", encoder(MODEL), tmp_path / name, "-o", tmp_path / "a.npy")
    assert done.returncode == 1 and f"{name}, line" in done.stderr
    vectors = np.load(tmp_path / "a.npy")
    assert len(vectors) == 3 and np.isnan(vectors[1]).all()
    assert np.array_equal(vectors[::2], outputs("embed", encoder(MODEL), "a", "b"))
    lines = zubda("classify", encoder("bert"), tmp_path / name).stdout.splitlines()
    assert [line[-1:] for line in lines] == ["a", "", "b"]


def test_results_follow_the_order_of_the_arguments(zubda, encoder):
    words = ["--text", "a", "b", "-", "--text", "d", "e"]
    assert [row["input"] for row in zubda.json("embed", encoder(MODEL), *words, stdin="c")["results"]] == [
        *"abcde"
    ]


def test_no_picture_is_passed_over(zubda, encoder, tmp_path):
    files = tiny.write_inputs(tmp_path, "vit")
    shutil.copy(files[0], tmp_path / "unnamed")
    (tmp_path / "notes.md").write_text("mine")
    (tmp_path / "labels.csv").write_text("file,label\n./4.png,map\n")
    done = zubda("classify", encoder("vit"), tmp_path, "--json")
    names = [row["input"].rsplit("/")[-1] for row in json.loads(done.stdout)["results"]]
    assert names == ["4.png", "0.png", "1.png", "2.png", "3.png", "unnamed"] and "notes.md" in done.stderr
    assert "Leaving out 6 files" in zubda("eval", encoder("vit"), "--data", tmp_path).stderr
    listed = zubda("classify", encoder("vit"), stdin=f"{files[0]}\n\n{files[1]}\n")
    assert listed.returncode == 1 and [line[-5:] for line in listed.stdout.splitlines()] == [
        "0.png",
        "",
        "1.png",
    ]


@pytest.mark.parametrize("case", ["vit", "bert"])
@pytest.mark.parametrize(
    "script", ['(sleep 0.3; cat "$2") | "$0" classify "$1"', '"$0" classify "$1" <(sleep 0.3; cat "$2")']
)
def test_a_slow_pipe_is_waited_for(zubda, encoder, tmp_path, case, script):
    file = tmp_path / "a.png" if case == "vit" else tmp_path / "a.txt"
    tiny.picture(1).save(file) if case == "vit" else file.write_text("the ferry\n")
    piped = subprocess.run(
        ["bash", "-c", script, zubda.path, encoder(case), file], capture_output=True, text=True
    )
    expected = zubda("classify", encoder(case), file).stdout.split("\t")[:2]
    assert piped.returncode == 0 and piped.stdout.split("\t")[:2] == expected


def test_a_long_input_is_echoed_whole_within_the_budget(zubda, encoder):
    text = 'a\x01"\u4e2d\U0001f600' * 200_000
    report = zubda.json("classify", encoder("bert"), "--ram", "100M", stdin=text)
    assert report["results"][0]["input"] == text and report["peak_rss_bytes"] < 100e6


def test_tokenizing_is_charged_to_the_budget(zubda, tmp_path):
    def lengthen(tensors):
        tensors["roberta.embeddings.position_embeddings.weight"] = np.zeros((8000, 72), np.float32)

    model = tiny.write_encoder(tmp_path / "model", "roberta", change=lengthen)
    done = zubda("classify", model, "--ram", "100M", "--batch", 1, "--json", stdin="a" * 2_000_000 + "\nb")
    report = json.loads(done.stdout)
    assert "to tokenize" in report["results"][0]["error"] and "label" in report["results"][1]
    assert report["peak_rss_bytes"] < 100e6


def test_benchs_items_are_charged_to_the_budget(zubda, encoder):
    words = [
        "bench",
        encoder("vit"),
        "--batch",
        1,
        "--ram",
        "50M",
        "--repeats",
        1,
        "--warmup",
        0,
        "--sequences",
    ]
    assert zubda.json(*words, 1)["peak_rss_bytes"] < 50e6
    assert "raise --ram" in zubda.fails(*words, 4096)


def test_a_sentence_is_not_taken_for_a_header(zubda, tmp_path):
    (tmp_path / "lines.txt").write_text("Review, category, and rate this\nsecond line\n")
    model = tiny.write_encoder(tmp_path / "model", "bert")
    assert len(zubda.json("classify", model, tmp_path / "lines.txt")["results"]) == 2
