"""Every file that users type gives the clean file's result, however it was saved."""

import json
import shutil

import pytest
import tiny_models

SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
TABLE = "text,label\n" + "".join(
    f"the caf\u00e9 {word},{label}\n" for label, word in enumerate(["ferry", "sheep", "the"])
)
SCHEMA = json.dumps({"enum": ["caf\u00e9", "tea"]}, indent=1, ensure_ascii=False)


@pytest.fixture(scope="module")
def readers(zubda, tiny, prose, tmp_path_factory):
    """For each kind of file: its name, its text, and what gives a result from it."""
    llama, net, work = tiny("llama"), tiny("distilbert"), tmp_path_factory.mktemp("work")
    routing = work / "routing"
    zubda.json("eval", tiny("mixtral"), "--text", prose, "--context", 64, "--save-routing", routing)
    zubda.json("balance", routing, "--ranks", 2, "--save-placement", work / "placement.json")
    asking = ["--max-tokens", 12]

    def calibrate(file):
        flags = [
            "--method",
            "static",
            "--max-size",
            "120k",
            "--cache",
            file.parent,
            "-o",
            file.parent / "out",
        ]
        zubda.json("quantize", llama, "--data", file, *flags)
        return (file.parent / "out" / "zubda.safetensors").read_bytes()

    def in_model(source, *words):
        def run(file):
            shutil.copytree(source, file.parent, dirs_exist_ok=True, ignore=shutil.ignore_patterns(file.name))
            report = zubda.json(words[0], file.parent, *words[1:])
            return report.get("tokens") or report["results"]

        return run

    def scores(file):
        report = zubda.json("eval", net, "--data", file)
        return report["logits_hash"], report["accuracy"]

    def compare(file):
        report = zubda.json("compare", file, "--cache", file.parent)
        return [row["name"] for row in report["results"]]

    def indented(file):
        return json.dumps(json.loads(file.read_text()), indent=1, ensure_ascii=False)

    chat = in_model(llama, "run", "Hello", *asking)
    rows = "".join(
        json.dumps({"text": "caf\u00e9", "label": label}, ensure_ascii=False) + "\n" for label in range(3)
    )
    return {
        "prompt": (
            "prompt.txt",
            "Caf\u00e9\nor tea?\n",
            lambda file: zubda.json("run", llama, *asking, stdin=file.read_bytes())["tokens"],
        ),
        "text": (
            "text.txt",
            tiny_models.TEXT,
            lambda file: zubda.json("tokenize", llama, "--file", file)["ids"],
        ),
        "calibration": ("text.txt", prose.read_text(), calibrate),
        "schema": (
            "schema.json",
            SCHEMA,
            lambda file: zubda.json("run", llama, "Hi", "--schema", file)["text"],
        ),
        "config": ("config.json", indented(llama / "config.json"), chat),
        "tokenizer": ("tokenizer.json", indented(llama / "tokenizer.json"), chat),
        "template": (
            "chat_template.jinja",
            "{% for m in messages %}\n{{ m.content }}\n\u00e9\n{% endfor %}\n",
            chat,
        ),
        "classifier": ("config.json", indented(net / "config.json"), in_model(net, "classify", "the ferry")),
        "table": ("data.csv", TABLE, scores),
        "rows": ("data.jsonl", rows, scores),
        "lines": (
            "lines.txt",
            "caf\u00e9\nthe ferry\n",
            lambda file: zubda.json("embed", net, file)["results"],
        ),
        "placement": (
            "placement.json",
            indented(work / "placement.json"),
            lambda file: zubda.json("balance", routing, "--ranks", 2, "--placement", file)[
                "under_utilization"
            ],
        ),
        "plan": ("plan.toml", 'rounds = 1\n[[command]]\nname = "caf\u00e9"\nrun = ["true"]\n', compare),
    }


def result_of(reader, folder, content):
    folder.mkdir()
    (folder / reader[0]).write_bytes(content)
    return reader[2](folder / reader[0])


PROSE = ["prompt", "text", "calibration", "template"]
STRUCTURED = ["schema", "config", "tokenizer", "classifier", "table", "rows", "lines", "placement", "plan"]


@pytest.mark.parametrize("kind", PROSE + STRUCTURED)
def test_encodings_and_line_ends_change_nothing(readers, tmp_path, kind):
    text = readers[kind][1]
    saved = {name: save(text) for name, save in SAVINGS.items()}
    if kind in STRUCTURED and kind != "lines":  # In prose and in plain lines, an empty line is content.
        saved["empty rows"] = ("\n" + text.replace("\n", "\n\n")).encode()
    if kind == "table":
        saved["semicolons"] = (text.replace(",", ";").replace("text;label", "Text;LABEL") + ";\n").encode()
    clean = result_of(readers[kind], tmp_path / "clean", text.encode())
    for name, content in saved.items():
        assert result_of(readers[kind], tmp_path / name, content) == clean, name


@pytest.mark.parametrize(
    "kind", ["prompt", "calibration", "schema", "template", "table", "rows", "lines", "plan"]
)
def test_a_windows_code_page_is_named(readers, tmp_path, kind):
    with pytest.raises(AssertionError, match="zubda: .*UTF-8"):
        result_of(readers[kind], tmp_path / "saved", readers[kind][1].encode("cp1252"))


def test_prose_is_the_same_as_json_lines_or_with_mixed_line_ends(zubda, tiny, tmp_path):
    def scored(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return zubda.json("eval", tiny("llama"), "--text", tmp_path / name, "--context", 16)["logits_hash"]

    passages = ['The "ferry" left\nat dawn.', "A caf\u00e9 opened by the tide."] * 3
    text = "\n\n".join(passages)
    rows = "".join(json.dumps({"id": 1, "Text": passage}) + "\r\n\r\n" for passage in passages)
    assert (
        scored("clean.txt", text)
        == scored("rows.JSONL", rows)
        == scored("mixed.txt", text.replace("\n", "\r\n", 3))
    )
    with pytest.raises(AssertionError, match="line 2 has no field called text"):
        scored("other.jsonl", '{"text": "a"}\n{"body": "b"}')


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("plan", lambda text: "Rounds = 2\n" + text, "'rounds' is given twice"),
        ("template", lambda text: "\n", "chat_template.jinja is empty"),
        (
            "config",
            lambda text: text.replace('"llama"', '"LLAMA"'),
            "model_type is 'LLAMA'.* goes with 'llama'",
        ),
    ],
)
def test_a_slip_is_named(readers, tmp_path, kind, change, words):
    with pytest.raises(AssertionError, match=words):
        result_of(readers[kind], tmp_path / "saved", change(readers[kind][1]).encode())
