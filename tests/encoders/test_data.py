import gzip
import json
import re
import shutil
import subprocess

import pytest
import tiny_encoders as tiny

ROWS = [("the ferry", 0), ('a "b", c; d', 1), ("sheep", 2), ("x y z", 2), ("the sheep", 4), ("q", 3)]


def table(separator=",", header=("text", "label"), label=str):
    quoted = [('"' + text.replace('"', '""') + '"', label(number)) for text, number in ROWS]
    return "".join(separator.join(row) + "\n" for row in [header, *quoted])


def names(number):
    return ["FERRY", " ewe", "grand_piano", "Map ", "tide"][number]


VARIANTS = {
    "marked.csv": ("\ufeff" + table().replace("\n", "\r\n")).encode(),
    "semicolons.CSV": table(";").encode(),
    "excel.csv": ("sep=;\n" + table(";")).encode(),
    "wide.tsv": table("\t").encode("utf-16"),
    "unicode-text.txt": table("\t").replace("\n", "\r\n").encode("utf-16"),
    "notepad.csv.txt": table().encode(),
    "commas-in-a-name.csv": table(";", ("text", "label", "notes, more, and more")).encode(),
    "no-break.csv": table(label=lambda number: names(number) + "\u00a0").encode(),
    "old-mac.csv": table().replace("\n", "\r").encode(),
    "gaps.csv": ("\n" + table().replace("\n", ",\n,,\n\n")).encode(),
    "capitals.csv": table(", ", ("Sentence", "LABEL")).encode(),
    "names.csv": table(label=names).encode(),
    "floats.csv": table(label=lambda number: f"{number}.0").encode(),
    "unquoted.tsv": ("label\ttext\n" + "".join(f"{number}\t{text}\n" for text, number in ROWS)).encode(),
    "lines.jsonl": "\n\n".join(
        json.dumps({"Text": text, "label": number if number % 2 else names(number)}) for text, number in ROWS
    ).encode(),
}


def scores(zubda, model, data):
    report = zubda.json("eval", model, "--data", data)
    return report["items"], report["accuracy"], report["logits_hash"]


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(zubda, encoder, outputs, tmp_path, name):
    (tmp_path / "clean.csv").write_text(table())
    (tmp_path / name).write_bytes(VARIANTS[name])
    chosen = outputs("classify", encoder("bert"), *(text for text, _ in ROWS)).argmax(1)
    expected = scores(zubda, encoder("bert"), tmp_path / "clean.csv")
    assert expected[1] == sum(chosen == [number for _, number in ROWS]) / len(ROWS) > 0
    assert scores(zubda, encoder("bert"), tmp_path / name) == expected


def test_a_piped_table_is_a_table(zubda, encoder):
    piped = zubda.json("classify", encoder("bert"), stdin=table().encode())["results"]
    typed = zubda.json("classify", encoder("bert"), *(text for text, _ in ROWS))["results"]
    assert [row["top"] for row in piped] == [row["top"] for row in typed]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "stray.tsv",
            b'text\tlabel\n"Great\t0\nthe tide\t4\nscreen is 5"\t3\n',
            "line 2: a quoted cell runs on",
        ),
        ("unfilled.csv", b"text,label\nthe ferry,\n", "column of labels in .* is empty"),
        ("title.csv", b"Survey\n" + table().encode(), "begins with 'Survey'.*title"),
        ("book.xlsx", b"PK\3\4\0\0", "office document"),
        ("data.csv.gz", gzip.compress(table().encode(), mtime=0), "decompress"),
        ("object.json", b'{\n "text": "a"\n}', "JSON Lines"),
        ("blank.jsonl", b'{"text": "a"}\n{"text": ""}', "line 2.*'text' is empty"),
    ],
)
def test_a_doubtful_file_has_its_cause_named(zubda, encoder, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    done = subprocess.run(
        [zubda.path, "eval", encoder("bert"), "--data", tmp_path / name], capture_output=True, text=True
    )
    assert re.search(words, done.stderr), done.stderr


def test_class_folders_and_labels_csv_agree(zubda, encoder, outputs, tmp_path):
    files = tiny.write_inputs(tmp_path / "flat", "vit")
    labels = outputs("classify", encoder("vit"), *files).argmax(1)
    labels[0] = (labels[0] + 1) % 5
    (tmp_path / "flat" / "Labels.csv").write_text(
        "file,label\n" + "".join(f"{file.name},{label}\n" for file, label in zip(files, labels, strict=True))
    )
    for file, label in zip(files, labels, strict=True):
        folder = tmp_path / "classes" / names(label).strip() / "deeper"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
        (folder / f"._{file.name}").write_text("not a picture")
    for data in ("flat", "classes"):
        assert scores(zubda, encoder("vit"), tmp_path / data)[:2] == (5, 0.8)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a,ferri", "as 'ferry'"),
        ("a,5", "0 to 4"),
        ("a,", "no label"),
        (",1", "empty"),
        ("a, b,1", "more cells"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_scored(zubda, encoder, tmp_path, row, words):
    (tmp_path / "data.csv").write_text(f'text,label\n"two\nlines",1\n{row}\nb,2\n')
    done = zubda("eval", encoder("bert"), "--data", tmp_path / "data.csv", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["items"] == 2
    assert "data.csv, line 4" in done.stderr and words in done.stderr
    error = zubda("quantize", encoder("bert"), "--data", tmp_path / "data.csv", "-o", tmp_path / "out").stderr
    assert "line 4" in error and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"the ferry,1\n", "must name the columns"),
        ("a.csv", b'text,label\n"open,1\n', "line 2"),
        ("a.csv", b"text,label\ncaf\xe9,1\n", "UTF-8"),
        ("a.csv", b"text,label\n", "no rows below its header"),
        ("a.json", b'[{"text": "a"}]', "JSON Lines"),
    ],
)
def test_a_bad_file_is_named(zubda, encoder, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    error = zubda.fails("eval", encoder("bert"), "--data", tmp_path / name)
    assert name in error and words in error


def test_classes_named_by_numbers(zubda, outputs, tmp_path):
    model = tiny.write_encoder(
        tmp_path / "model", "bert", id2label={place: str(place + 1) for place in range(5)}
    )
    chosen = outputs("classify", model, "a")[0].argmax()
    for first in (0, 1):
        (tmp_path / "data.csv").write_text(
            "text,label\n" + "".join(f"a,{first + place}\n" for place in [*range(5), chosen])
        )
        assert scores(zubda, model, tmp_path / "data.csv")[1] == 2 / 6


def test_tsv_with_and_without_quoting(zubda, encoder, tmp_path):
    for content, texts in (('"a\tb\nc"\n"d ""e"""', ["a\tb\nc", 'd "e"']), ('"a" b\n"c', ['"a" b', '"c'])):
        (tmp_path / "data.tsv").write_text(f"text\n{content}\n")
        assert [
            result["input"]
            for result in zubda.json("classify", encoder("bert"), tmp_path / "data.tsv")["results"]
        ] == texts


def test_a_column_that_may_be_the_label_is_named(zubda, encoder, tmp_path):
    (tmp_path / "data.csv").write_text("review,sentiment\na,map\n")
    assert "'sentiment' is left out" in zubda("eval", encoder("bert"), "--data", tmp_path / "data.csv").stderr
