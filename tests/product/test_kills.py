"""Each command that writes is killed in place of one of its calls that change a file, drawn at random."""

import json
import random
import shutil
import signal

import pytest
import tiny_encoders

TO_FOLDER = " -o {out}/model --force"
SCORING = " --text {prose} --context 64 --chunks 2"
COMMANDS = {
    "pack": "pack {llama}" + TO_FOLDER,
    "archive": "pack {llama} --archive" + TO_FOLDER,
    "unpack": "unpack {packed}" + TO_FOLDER,
    "quantize": "quantize {llama} --max-size 120k --method static --data {prose} --cache {cache}" + TO_FOLDER,
    "classifier": "quantize {net} --method qat --steps 2 --data {lines} --cache {cache}" + TO_FOLDER,
    "export": "export {net} --onnx {out}/file.onnx --force",
    "embed": "embed {net} {lines} -o {out}/file.npy",
    "eval": "eval {mixture} --save-logits {out}/file.npy --save-routing {out}/routing" + SCORING,
    "balance": "balance {routing} --ranks 2 --save-placement {out}/placement.json --svg {out}/ranks.svg",
    "trace": "run {llama} Hello --max-tokens 2 --trace {out}/trace.json",
    "meter": "meter --output {out}/runs.csv -- true",
    "compare": "compare {llama} --weights exact --rounds 1 --cache {cache} -o {out}/report.json" + SCORING,
}
# These hold measurements, so no two are the same.
WHOLE = {
    ".json": lambda content: bool(json.loads(content)),
    ".csv": lambda content: content.endswith(b"\n") and content.count(b"\n") >= 2,
    ".md": lambda content: content.endswith(b"\n") and b"## Settings" in content,
}


def visible_files(folder):
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if not any(part.startswith(".") for part in name.parts)
    }


def is_like(name, content, wanted):
    return content == wanted[name] or WHOLE.get(name.suffix, lambda _: False)(content)


@pytest.fixture(scope="module")
def inputs(zubda, tiny, prose, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, case in {"llama": "llama", "mixture": "mixtral", "net": "distilbert"}.items():
        shutil.copytree(tiny(case), folder / name)
    shutil.copy(prose, folder / "prose")
    tiny_encoders.write_examples(folder, "distilbert", 30)
    zubda.json("pack", folder / "llama", "-o", folder / "packed")
    zubda.json(
        "eval", folder / "mixture", "--text", prose, "--context", 64, "--save-routing", folder / "routing"
    )
    return folder


@pytest.mark.parametrize("replacing", [False, True], ids=["new", "replacing"])
@pytest.mark.parametrize("case", COMMANDS)
def test_a_kill_loses_nothing_and_leaves_nothing_that_looks_complete(
    zubda, inputs, tmp_path, case, replacing
):
    out, cache = tmp_path / "out", tmp_path / "cache"
    places = {path.stem: path for path in inputs.iterdir()} | {"out": out, "cache": cache}
    words = [word.format(**places) for word in COMMANDS[case].split()]
    killer = {"LD_PRELOAD": str(zubda.path.parent / "tests" / "libkiller.so")}
    sources = visible_files(inputs)
    out.mkdir()
    assert zubda(*words).returncode == 0
    wanted = visible_files(out)
    shutil.copytree(out, tmp_path / "first")

    def reset():
        shutil.rmtree(out)
        shutil.rmtree(cache, ignore_errors=True)
        shutil.copytree(tmp_path / "first", out) if replacing else out.mkdir()

    reset()
    calls = zubda(*words, env=killer).stderr.count("[change]")
    draw = random.Random(case)
    # Most calls write data; the last ones give it its name.
    moments = {draw.randint(1, calls) for _ in range(2)} | {
        draw.randint(max(calls - 16, 1), calls) for _ in range(3)
    }
    for moment in sorted(moments):
        reset()
        assert zubda(*words, env=killer | {"ZUBDA_TEST_KILL_AT": str(moment)}).returncode == -signal.SIGKILL
        left = visible_files(out)
        assert all(is_like(name, content, wanted) for name, content in left.items()), moment
        if TO_FOLDER in COMMANDS[case]:
            assert left.keys() == wanted.keys() or not any(name.suffix == ".safetensors" for name in left), (
                moment
            )
        elif replacing:
            assert left.keys() == wanted.keys(), moment
        assert zubda(*words).returncode == 0, moment
        again = visible_files(out)
        assert again.keys() == wanted.keys() and all(is_like(*file, wanted) for file in again.items()), moment
    assert visible_files(inputs) == sources
