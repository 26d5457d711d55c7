"""Weights that torch.save() wrote give the bits of the same weights in safetensors."""

import argparse
import json
import shutil

import numpy as np
import pytest
import tiny_encoders
import tiny_models
from mock_hub import MODEL
from pytorch_files import Call, Strided, save, with_last_axis_outermost
from safetensors.numpy import load_file, save_file

ONE = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tiny_models.write_model(tmp_path_factory.mktemp("plain"))
    tensors = {
        name: tiny_models.random_values(name, shape).astype(np.float32)
        for name, shape in tiny_models.stored_shapes("llama").items()
    }
    save_file(tensors, folder / "model.safetensors")
    (folder / "text.txt").write_text(tiny_models.TEXT, encoding="utf-8")
    return folder


@pytest.fixture
def tensors(original):
    return load_file(original / "model.safetensors")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.fixture
def check(zubda, original):
    def hash_of(model, *flags, env=None):
        words = ["--text", original / "text.txt", "--context", 16, "--chunks", 2]
        return zubda.json("eval", model, *words, *flags, env=env)["logits_hash"]

    def compare(model, env=None):
        assert hash_of(model, env=env) == hash_of(model, "--weights", "plain", env=env) == hash_of(original)

    return compare


@pytest.mark.parametrize("form", ["stored", "deflated", "old"])
def test_each_form_of_file(check, folder, tensors, form):
    name = "model.layers.0.mlp.up_proj.weight"
    save(tensors | {name: with_last_axis_outermost(tensors[name])}, folder / "pytorch_model.bin", form)
    check(folder)


def test_shards(zubda, check, folder, tensors):
    shard_of = {name: f"pytorch_model-0000{at % 2 + 1}-of-00002.bin" for at, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save({name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "adapter_model.safetensors").write_bytes(b"x")
    check(folder)
    check(folder / "pytorch_model.bin.index.json")
    (folder / "pytorch_model-00002-of-00002.bin").unlink()
    assert "00002-of-00002.bin" in zubda.fails("run", folder, "a")


def test_a_training_checkpoint_runs_none_of_its_code(check, folder, tensors, tmp_path):
    checkpoint = {
        "epoch": 3,
        "settings": Call("os", "mkdir", (str(tmp_path / "made"),)),
        "model_ema": {name: tensor * 2 for name, tensor in tensors.items()},
        "model": {"module._orig_mod." + name: tensor for name, tensor in tensors.items()},
        "optimizer": {"state": {0: {"exp_avg": ONE}}},
    }
    save(checkpoint, folder / "best.pth")
    save({"a": ONE}, folder / "optimizer.pt")
    check(folder)
    check(folder / "best.pth")
    assert not (tmp_path / "made").exists()


def test_a_checkpoint_of_lightning(check, folder, tensors):
    wrapped = {"model." + name: tensor for name, tensor in tensors.items()}
    check(save({"pytorch-lightning_version": "2.5", "state_dict": wrapped}, folder / "last.ckpt"))


def test_a_large_transposed_tensor_is_copied_within_the_budget(zubda, tmp_path):
    model = tiny_encoders.write_encoder(tmp_path, "embedder-mean")
    tensors, name = load_file(model / "model.safetensors"), "embeddings.word_embeddings.weight"
    expected = zubda.json("embed", model, *tiny_encoders.TEXTS)["results"]
    (model / "model.safetensors").unlink()
    table = np.pad(tensors[name], [(0, 400_000), (0, 0)])
    save(tensors | {name: with_last_axis_outermost(table)}, model / "weights.pt")
    report = zubda.json("embed", model, *tiny_encoders.TEXTS, "--ram", "100M")
    assert report["results"] == expected and report["peak_rss_bytes"] < 100e6 < table.nbytes


def test_a_classifier_is_quantized_to_the_same_file(zubda, tmp_path):
    model = tiny_encoders.write_encoder(tmp_path / "model", "resnet-basic")
    zubda.json("quantize", model, "--method", "dynamic", "-o", tmp_path / "first")
    tensors = load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    save({name: with_last_axis_outermost(tensor) for name, tensor in tensors.items()}, model / "weights.pt")
    zubda.json("quantize", model / "weights.pt", "--method", "dynamic", "-o", tmp_path / "second")
    first, second = ((tmp_path / out / "zubda-int.safetensors").read_bytes() for out in ("first", "second"))
    assert first == second


def test_a_hub_model_is_downloaded_once(zubda, check, folder, tensors, hub, tmp_path):
    save(tensors, folder / "pytorch_model.bin")
    hub.publish({file.name: file.read_bytes() for file in folder.iterdir()} | {"optimizer.pt": b"x"})
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    assert "cannot be packed" in zubda.fails("pack", MODEL, "-o", tmp_path / "packed", env=env)
    assert "pytorch_model.bin" not in hub.downloads()
    check(MODEL, env=env)
    assert hub.downloads().count("pytorch_model.bin") == 1 and "optimizer.pt" not in hub.downloads()


BAD = {
    "a whole model": (
        Call("torchvision.models.resnet", "ResNet", ()),
        "code of 'torchvision.models.resnet.ResNet'",
    ),
    "a model in a checkpoint": ({"model": Call("models.yolo", "Model", ())}, "code of 'models.yolo.Model'"),
    "one tensor": (ONE, "no named tensors"),
    "two models": ({"teacher": {"w": ONE}, "student": {"w": ONE}}, "'student' and 'teacher'"),
    "quantized": ({"w": Call("torch._utils", "_rebuild_qtensor", ())}, "only plain tensors"),
    "beyond its data": ({"w": Strided(ONE.ravel(), 1, (2, 3), (3, 1))}, "'w' reaches beyond"),
    "huge strides": ({"w": Strided(ONE.ravel(), 0, (2**32 + 1, 2), (2**32, 1))}, "'w' reaches beyond"),
    "repeated": ({"w": Strided(ONE.ravel(), 0, (2**40, 2**40), (0, 0))}, "inflate to more than 64"),
    "endless": (b"\x80\x02" + b"N" * 1_100_000, "more than 1,000,000 values"),
    "deep": (b"\x80\x02)" + b"\x85" * 900_000 + b".", "no named tensors"),
    "circular": (b"\x80\x02}q\x00Nh\x00s.", "no named tensors"),
    "repeated names": (b"\x80\x02U\xc8" + b"a" * 200 + b"q\0" + b"h\0h\0\x930" * 200_000, "of text"),
    "a long text": (b"\x80\x02X\xff\xff\xff\x7f", "ends too soon"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_content_gets_one_line(zubda, folder, case):
    message = zubda.fails("run", save(BAD[case][0], folder / "bad.pt"), "a")
    assert "bad.pt" in message and BAD[case][1] in message


def test_an_archive_may_not_inflate_without_limit(zubda, folder):
    file = save({"w": np.zeros(17_000_000, np.float32)}, folder / "bad.pt", "deflated")
    assert "inflate to more than 64" in zubda.fails("run", file, "a")


@pytest.mark.parametrize(("form", "words"), [("stored", "cut short"), ("old", "ends too soon")])
def test_a_cut_file_is_named(zubda, folder, tensors, form, words):
    file = save(tensors, folder / "pytorch_model.bin", form)
    file.write_bytes(file.read_bytes()[:-1000])
    assert words in zubda.fails("run", folder, "a")


@pytest.mark.live
@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_what_pytorch_writes(check, folder, tensors, options):
    import torch

    model = {name: torch.nn.Parameter(torch.tensor(tensor.T.copy()).t()) for name, tensor in tensors.items()}
    joined = torch.cat([torch.zeros(5), model["model.norm.weight"].data])
    extras = {
        "args": argparse.Namespace(rate=0.1, tags={"a"}),
        "best": np.float64(0.9),
        "loss": torch.tensor(1.0),
    }
    torch.save(
        extras | {"state_dict": model | {"model.norm.weight": joined[5:]}}, folder / "last.ckpt", **options
    )
    check(folder)


@pytest.mark.live
@pytest.mark.parametrize("form", ["stored", "deflated", "old"])
def test_pytorch_reads_what_these_tests_write(tmp_path, form):
    import torch

    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    loaded = torch.load(
        save({"w": with_last_axis_outermost(values)}, tmp_path / "a.pt", form), weights_only=False
    )
    assert (loaded["w"].numpy() == values).all()
