"""Models as timm, torchvision and transformers save them, with flags for what their files do not say."""

import json

import library_nets as nets
import numpy as np
import pytest
import pytorch_files
import tiny_encoders as tiny
from safetensors.numpy import load_file

MOBILE = "torchvision:mobilenet_v3_small"
RESNET = "timm:resnet18d"


@pytest.mark.parametrize("case", [*nets.PICTURES, "convnext", "mobilenet_v2", "qwen3"])
def test_outputs_are_the_librarys(net, outputs, pictures, case):
    expected = nets.stored()[f"outputs {case}"]
    tolerance = 2e-5 * max(1, np.abs(expected).max())
    assert np.ptp(expected, axis=0).max() > 20 * tolerance
    actual = (
        outputs("embed", *net(case), *tiny.TEXTS)
        if case == "qwen3"
        else outputs("classify", *net(case), *pictures)
    )
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize(
    "flags", [("--method", "static", "--bits", 7), ("--method", "qat", "--steps", 2), ("--method", "dynamic")]
)
@pytest.mark.parametrize("case", [MOBILE, "timm:resnext50d_32x4d", "timm:convnext_atto", "qwen3"])
def test_quantized_they_need_no_flags_and_keep_their_bits(
    zubda, net, quantized_net, outputs, pictures, case, flags
):
    model, _ = quantized_net(case, *flags)
    run = ["embed", model, *(tiny.TEXTS if case == "qwen3" else pictures)]
    expected = outputs(*run, "--isa", "portable", "--batch", 1, "--threads", 1)
    original = outputs("embed", *net(case), *run[2:])
    assert np.linalg.norm(expected - original) < 0.15 * np.linalg.norm(original)
    for isa in ("auto", "avx512-nodot", "avx2-nodot", "neon-nodot"):
        if (
            isa == "auto"
            or zubda("bench", model, "--isa", isa, "--repeats", 1, "--warmup", 0).returncode == 0
        ):
            assert (outputs(*run, "--isa", isa, "--batch", 3) == expected).all(), isa


def test_a_resnets_names_tell_what_it_is(net, outputs, pictures, tmp_path):
    checkpoint = pytorch_files.save({"epoch": 3, "model": load_file(net(RESNET)[0])}, tmp_path / "best.pt")
    assert (
        outputs("classify", checkpoint, *nets.PREPARATION, *pictures)
        == outputs("classify", *net(RESNET), *pictures)
    ).all()


@pytest.mark.parametrize(
    ("case", "arch", "named"),
    [
        (MOBILE, None, "--arch"),
        (MOBILE, "mobilenet_v3_large", "'features.1.block.1.0.weight'"),
        (MOBILE, "resnet18", "'conv1.weight'"),
        (MOBILE, "alexnet", "'alexnet', which is not supported"),
        (RESNET, "resnet34", "'layer1.2.conv1.weight'"),
        (RESNET, "resnet10t", "has no place"),
        ("timm:tf_efficientnet_b0", "mobilenetv2_100", ".se.conv_"),
        ("timm:vit_tiny_patch16_224", "vit_small_patch16_224", "'cls_token'"),
    ],
)
def test_a_wrong_architecture_is_named(zubda, net, pictures, case, arch, named):
    assert named in zubda.fails(
        "classify", net(case)[0], *(["--arch", arch] if arch else []), *nets.PREPARATION, pictures[0]
    )


def test_preprocessing_is_never_guessed(zubda, net, outputs, pictures):
    run = ["classify", net(RESNET)[0], pictures[3]]
    assert "--preprocess imagenet" in zubda.fails(*run)
    assert zubda.fails(*run, "--resize", 80, "--interpolation", "bicubic", "--mean", 0).endswith(
        "also give --crop, --std, or --preprocess imagenet if it was trained so"
    )
    assert "--mean 124,116,104" in zubda.fails(
        *run, "--preprocess", "imagenet", "--mean", "124,116,104", status=2
    )
    assert "larger" in zubda.fails(*run, "--preprocess", "imagenet", "--crop", 300)
    spelled = [
        "--resize",
        256,
        "--crop",
        224,
        "--interpolation",
        "bilinear",
        "--mean",
        "[0.485, 0.456, 0.406]",
        "--std",
        "0.229,0.224,0.225",
    ]
    assert (outputs(*run, "--preprocess", "imagenet") == outputs(*run, *spelled)).all()


def test_the_flags_are_only_for_pictures(zubda, encoder):
    assert "takes text" in zubda.fails("classify", encoder("bert"), "a", "--preprocess", "imagenet", status=2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(tiny.LABELS).encode()),
        ("a.txt", ("\r\n".join(tiny.LABELS) + "\r\n\r\n").encode("utf-8-sig")),
        ("a.txt", "\r\n".join(tiny.LABELS).encode("utf-16")),
        ("a.json", json.dumps(tiny.LABELS).encode()),
        ("a.txt", json.dumps(dict(enumerate(tiny.LABELS)), indent=1).encode()),
        ("a.txt", "".join(f"{n}: {name}\n" for n, name in reversed(list(enumerate(tiny.LABELS)))).encode()),
        ("a.csv", "".join(f'"{name}";\r\n' for name in tiny.LABELS).encode("utf-8-sig")),
        (
            "a.csv",
            "".join(f'{n},"{name}"\n' for n, name in [("id", "name"), *enumerate(tiny.LABELS)]).encode(),
        ),
        ("a.JSON", json.dumps(dict(reversed(list(enumerate(tiny.LABELS))))).encode()),
        (
            "a.json",
            json.dumps({name: place for place, name in enumerate(tiny.LABELS)}, sort_keys=True).encode(),
        ),
    ],
)
def test_labels_as_people_save_them(zubda, net, pictures, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    [result] = zubda.json("classify", *net(RESNET), pictures[0], "--labels", tmp_path / name, "--top", 5)[
        "results"
    ]
    assert {each["index"]: each["label"] for each in result["top"]} == dict(enumerate(tiny.LABELS))


def test_too_many_labels_are_refused(zubda, net, pictures):
    assert "1000 labels; they go from 'tench" in zubda.fails(
        "classify", *net(RESNET), pictures[0], "--labels", "imagenet"
    )


def write_classes(folder, names, count, seed=0):
    for place, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            tiny.picture(seed + 10 * place + number).save(folder / name / f"{number}.png")


def test_an_image_folder_has_torchvisions_order(zubda, net, outputs, tmp_path):
    names = ["Zebra", "ant", "bee_1", "bee-eater", "\u00e9mu"]
    write_classes(tmp_path / "data" / "val", names, 2)
    write_classes(tmp_path / "data" / "train", names, 3, seed=100)
    chosen = [
        outputs("classify", *net(RESNET), tmp_path / "data" / "val" / name).argmax(axis=1)
        for name in sorted(names)
    ]
    right = [int((choices == place).sum()) for place, choices in enumerate(chosen)]
    report = zubda.json("eval", *net(RESNET), "--data", tmp_path / "data")
    assert (report["items"], report["accuracy"]) == (10, sum(right) / 10)
    assert [(each["index"], each["right_items"]) for each in report["worst_classes"]] == sorted(
        ((place, hits) for place, hits in enumerate(right) if hits < 2), key=lambda entry: entry[1]
    )
    report = zubda.json(
        "quantize", *net(RESNET), "--data", tmp_path / "data", "--method", "static", "-o", tmp_path / "out"
    )
    assert (
        report["items"] == 10
        and report["settings"]["calibration_items"] + report["settings"]["training_items"] == 15
    )


def test_imagenets_names_and_ids(zubda, tmp_path):
    def thousand_classes(tensors):
        tensors["fc.weight"], tensors["fc.bias"] = (
            np.zeros((1000, 512), np.float32),
            np.zeros(1000, np.float32),
        )
        tensors["fc.bias"][[217, 0, 1, 2, 3]] = [5, 4, 3, 2, 1]

    model = tiny.write_encoder(
        tmp_path / "model", "timm", change=thousand_classes, num_classes=1000, label_names=None
    )
    write_classes(tmp_path / "data", ["n01440764", "n02102040", "n02979186", "n03000684"], 1)
    assert zubda.json("classify", model, tmp_path / "data")["results"][0]["label"].startswith(
        "English springer"
    )
    report = zubda.json("eval", model, "--data", tmp_path / "data")
    assert (report["accuracy"], report["top5_accuracy"]) == (0.25, 0.5)
    assert report["worst_classes"][0]["label"] == "tench, Tinca tinca"


def test_numbered_folders_with_two_orders_need_labels(zubda, net, tmp_path):
    tensors = load_file(net(RESNET)[0])
    tensors["fc.weight"] = np.zeros((11, tensors["fc.weight"].shape[1]), np.float32)
    tensors["fc.bias"] = np.eye(11, dtype=np.float32)[2]
    names = [str(number) for number in range(11)]
    write_classes(tmp_path / "data", names, 1)
    tiny.picture(7).save(tmp_path / "data" / "10" / "more.png")
    run = [
        "eval",
        pytorch_files.save(tensors, tmp_path / "a.pt"),
        *nets.PREPARATION,
        "--data",
        tmp_path / "data",
    ]
    assert "--labels" in zubda.fails(*run)
    for order, right in ((names, 1), (sorted(names), 2)):
        (tmp_path / "labels.txt").write_text("\n".join(order))
        assert zubda.json(*run, "--labels", tmp_path / "labels.txt")["accuracy"] == pytest.approx(right / 12)
