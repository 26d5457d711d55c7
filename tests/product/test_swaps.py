"""Wherever --force is stopped, the old model or the new one stays whole."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from sample_tensors import hashes_below, normal
from tensor_files import write_shards, write_tensors

MINE = {"notes.txt": "my notes", "runs/first.log": "my log"}


def visible(folder):
    return {name: hash for name, hash in hashes_below(folder).items() if not name.startswith(".")}


@pytest.fixture(scope="module")
def models(zubda, tmp_path_factory):
    """`old` as unpack wrote it, with the user's files; and `new`, packed, with other names and configs."""
    root = tmp_path_factory.mktemp("swaps")
    for name in ("one", "two"):
        (root / name).mkdir()
        (root / name / "config.json").write_text(f'"{name}"')
    write_shards(root / "one", {"a": normal([4, 4]), "b": normal([4, 5])}, 2)
    (root / "one/chat_template.jinja").write_text("old")
    write_tensors(root / "two/model.safetensors", {"a": normal([4, 6])})
    zubda.json("pack", root / "one", "-o", root / "packed")
    zubda.json("unpack", root / "packed", "-o", root / "old")
    zubda.json("pack", root / "two", "-o", root / "new")
    (root / "old/config.json").write_text('"edited"')
    for folder in ("old", "two"):
        (root / folder / "runs").mkdir()
        for name, text in MINE.items():
            (root / folder / name).write_text(text)
    return root


@pytest.mark.parametrize("lacks", ["", "flags", "flags links"], ids=["ext4", "nfs", "fat"])
@pytest.mark.parametrize("stop", ["KILL", "FULL"])
def test_the_old_model_or_the_new_is_whole(zubda, models, tmp_path, stop, lacks):
    out = tmp_path / "desk" / "out"
    old, new = visible(models / "old"), visible(models / "two")
    model = {name: hash for name, hash in new.items() if name not in MINE}
    env = {"LD_PRELOAD": str(zubda.path.parent / "tests" / "libkiller.so"), "ZUBDA_TEST_LACKS": lacks}

    def unpack(**more):
        return zubda("unpack", models / "new", "-o", out, "--force", "--threads", 1, env=env | more)

    def reset():
        shutil.rmtree(out.parent, ignore_errors=True)
        shutil.copytree(models / "old", out)

    reset()
    inode = out.stat().st_ino
    calls = re.findall(r"\[change\] (\w+)", unpack().stderr)
    assert visible(out) == new and out.stat().st_ino == inode and os.listdir(out.parent) == ["out"]
    seen = set()
    for moment, call in enumerate(calls, 1):
        if call not in ("rename", "renameat2", "unlink") and moment % 7 != 0:
            continue
        reset()
        done = unpack(**{f"ZUBDA_TEST_{stop}_AT": str(moment)})
        if stop == "KILL":
            assert done.returncode == -signal.SIGKILL
            if lacks:
                # No other program finds a mixture, and Zubda puts it right before it reads.
                weights = {"model.safetensors", "model.safetensors.index.json"} & visible(out).keys()
                assert not weights or visible(out) in (old, new), moment
                assert zubda("inspect", out).returncode == 0, moment
            assert visible(out) in (old, new), moment
        else:
            assert done.returncode in (0, 1), moment
            assert visible(out) == (new if done.returncode == 0 or "make it whole" in done.stderr else old), (
                moment
            )
            if kept := re.search(r"the finished model is kept in (.*)", done.stderr):
                assert visible(Path(kept[1])) == model, moment
                shutil.rmtree(kept[1])
                seen.add("kept")
        seen.add("new" if visible(out) == new else "old")
        assert unpack().returncode == 0 and visible(out) == new, moment
        assert not list(out.parent.rglob("*.zubda-partial")) and os.listdir(out.parent) == ["out"], moment
        assert {file.read_text() for file in out.glob(".zubda-replaced-*/*")} == {'"edited"'}, moment
    assert seen == {"old", "new"} | ({"kept"} if stop == "FULL" else set())
