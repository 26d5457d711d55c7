"""What --force may delete, and what becomes of the rest."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from sample_tensors import hashes_below, normal
from tensor_files import write_tensors

TESTS = Path(__file__).parents[1]


@pytest.fixture
def other(tmp_path):
    folder = tmp_path / "other"
    folder.mkdir()
    write_tensors(folder / "model.safetensors", {"w": normal([8, 8])})
    (folder / "config.json").write_text('"other"')
    (folder / "README.md").write_text("the publisher's")
    return folder


def without_marks(folder, copy):
    return shutil.copytree(folder, copy, copy_function=shutil.copyfile)


@pytest.mark.parametrize(
    "name",
    [
        "model-00001-of-00002.safetensors",
        "model.safetensors",
        "chat_template.jinja",
        "vocab.txt",
        "README.md",
    ],
)
def test_a_users_file_in_the_way_is_refused(zubda, source, other, tmp_path, name):
    out = tmp_path / "out"
    zubda.json("pack", source, "-o", out)
    shutil.copy2(out / "zubda.safetensors", out / name)
    before = hashes_below(tmp_path)
    assert name in zubda.fails("pack", other, "-o", out, "--force")
    assert hashes_below(tmp_path) == before


def test_a_model_that_we_did_not_write_is_refused(zubda, source, other, tmp_path):
    before = hashes_below(tmp_path)
    assert "only what Zubda wrote" in zubda.fails("pack", source, "-o", other, "--force")
    assert hashes_below(tmp_path) == before


@pytest.mark.parametrize("marked", [True, False])
def test_all_our_files_go_and_an_edited_one_is_kept(zubda, source, other, tmp_path, marked):
    (source / "1_Pooling").mkdir()
    (source / "1_Pooling/config.json").write_text("{}")
    (source / "LICENSE").write_text("the first model's")
    out = tmp_path / "out"
    zubda.json("pack", source, "-o", out)
    out = out if marked else without_marks(out, tmp_path / "copy")
    (out / "config.json").write_text("edited")
    (out / "latest").symlink_to("nowhere")
    zubda("meter", "--output", out / "energy.json", "--", "true")
    done = zubda("pack", other, "-o", out, "--force")
    assert done.returncode == 0 and str(out / ".zubda-replaced-1") in done.stderr
    ours = ["README.md", "config.json", "zubda.safetensors"]
    assert sorted(os.listdir(out)) == sorted([*ours, ".zubda-replaced-1", "energy.json", "latest"])
    assert [file.read_text() for file in (out / ".zubda-replaced-1").iterdir()] == ["edited"]
    assert zubda.json("verify", out, other)["ok"]


@pytest.mark.parametrize(
    "stored", ["packed/fixtures/version-1-archive", "quantize/fixtures/version-1-quantized"]
)
def test_a_stored_folder_can_be_replaced(zubda, other, tmp_path, stored):
    out = without_marks(TESTS / stored, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    zubda.json("pack", other, "-o", out, "--force")
    assert zubda.json("verify", out, other)["ok"] and (out / "notes.txt").read_text() == "mine"
    assert not list(out.glob(".zubda-replaced-*/*.safetensors"))


def test_a_damaged_folder_can_be_replaced(zubda, source, packed, tmp_path):
    out = without_marks(packed, tmp_path / "out")
    os.truncate(out / "zubda.safetensors", 100)
    zubda.json("pack", source, "-o", out, "--force")
    assert zubda.json("verify", out, source)["ok"]


def test_unpack_keeps_a_model_that_may_not_be_ours(zubda, source, packed, other, tmp_path):
    same = without_marks(source, tmp_path / "same")
    zubda.json("unpack", packed, "-o", same, "--force")
    assert hashes_below(same) == hashes_below(source)
    before = hashes_below(other)
    zubda.json("unpack", packed, "-o", other, "--force")
    assert hashes_below(other) == hashes_below(source) | {"README.md": before.pop("README.md")} | {
        f".zubda-replaced-1/{name}": hash for name, hash in before.items()
    }


def test_links(zubda, source, other, tmp_path):
    (tmp_path / "link").symlink_to("disk/model")
    for model in (other, source):
        zubda.json("pack", model, "-o", tmp_path / "link", "--force")
        assert (tmp_path / "link").is_symlink() and zubda.json("verify", tmp_path / "disk/model", model)["ok"]
    (source / "docs").mkdir()
    (source / "docs/README.md").write_text("new")
    (tmp_path / "link/docs").symlink_to(other)
    assert "'docs'" in zubda.fails("pack", source, "-o", tmp_path / "link", "--force")
    assert (other / "README.md").read_text() == "the publisher's"


@contextlib.contextmanager
def stopped_pack(zubda, source, out, *flags):
    """Stopped in the midst of its work. It goes on when the block ends."""
    size = 128 << 20
    header = json.dumps({"w": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    (source / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(source / "model.safetensors", 8 + len(header) + size)
    command = [zubda.path, "pack", source, "-o", out, "--archive", "--threads", "1", *flags]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    staging = out / ".zubda-partial" if out.exists() else out.with_name(f".{out.name}.zubda-partial")
    while child.poll() is None and not (staging / "1.partial").exists():
        time.sleep(0.001)
    child.send_signal(signal.SIGSTOP)
    try:
        assert (staging / "1.partial").exists()
        yield child
    finally:
        child.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("flags", [[], ["--force"]])
@pytest.mark.parametrize("existed", [False, True])
def test_work_is_kept_when_files_arrive_in_its_way(zubda, source, tmp_path, existed, flags):
    out = tmp_path / "out"
    if existed:
        out.mkdir()
    with stopped_pack(zubda, source, out, *flags) as child:
        out.mkdir(exist_ok=True)
        (out / "config.json").write_text("mine")
    error = child.communicate()[1]
    assert child.returncode == 1 and "config.json" in error and f"kept in {out}.new-1" in error
    assert [(file.name, file.read_text()) for file in out.iterdir()] == [("config.json", "mine")]
    assert zubda.json("verify", f"{out}.new-1", source)["ok"]


def test_a_harmless_file_may_arrive_and_other_runs_leave_a_live_one_alone(zubda, source, other, tmp_path):
    out = tmp_path / "out"
    with stopped_pack(zubda, source, out) as child:
        zubda.json("pack", other, "-o", tmp_path / "neighbour")
        out.mkdir()
        (out / "log").write_text("mine")
    assert child.communicate()[1] == "" and child.returncode == 0
    assert sorted(os.listdir(out)) == ["config.json", "log", "zubda.safetensors"]


def test_only_stale_partial_folders_are_removed(zubda, source, tmp_path):
    desk = tmp_path / "desk"
    stale = [".a.zubda-partial", "b/.zubda-partial"]
    for name in [*stale, ".live.zubda-partial", ".far.zubda-partial", ".mine.zubda-partial"]:
        (desk / name).mkdir(parents=True)
        (desk / name / "0.partial").write_text("bytes")
        (desk / name / "lock").write_text("another-host" if "far" in name else "")
    (desk / ".mine.zubda-partial/lock").unlink()
    (desk / ".link.zubda-partial").symlink_to(".far.zubda-partial")
    with (desk / ".live.zubda-partial/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        zubda.json("pack", source, "-o", desk / "out")
        for name in ("mine", "link"):
            assert "is in the way" in zubda.fails("pack", source, "-o", desk / name)
    left = {file.parent.name.split(".")[1] for file in desk.glob("*/0.partial")}
    assert left == {"live", "far", "mine", "link"} and not any((desk / name).exists() for name in stale)
