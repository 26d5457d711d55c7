import json
import signal
import subprocess
import time

import numpy as np
import pytest
import tiny_encoders as tiny

WEIGHTS = "zubda-int.safetensors"


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("method", ["dynamic", "static", "qat"])
@pytest.mark.parametrize("case", tiny.SMALL)
def test_each_rung_stays_near_the_original(encoder, examples, quantized, outputs, case, method):
    run = [
        outputs(tiny.command_for(case), model, examples(case))
        for model in (quantized(case, method), encoder(case))
    ]
    assert 0 < relative_error(*run) < 0.05


def test_calibration_smooths_outliers(zubda, examples, outputs, tmp_path):
    def add_outliers(tensors):
        for layer in range(2):
            stem = f"vit.encoder.layer.{layer}."
            for part in ("weight", "bias"):
                tensors[f"{stem}layernorm_after.{part}"][:2] *= 200
            tensors[f"{stem}intermediate.dense.weight"][:, :2] /= 200

    model = tiny.write_encoder(tmp_path / "model", "vit", change=add_outliers)
    report = zubda.json(
        "quantize", model, "--data", examples("vit"), "--method", "static", "-o", tmp_path / "out"
    )
    dynamic = zubda.json("eval", model, "--weights", "q8", "--reference", model, "--data", examples("vit"))
    assert "smoothing" in report["details"] and report["kld"] < dynamic["kld"] / 10


@pytest.fixture
def climb(zubda, encoder, examples, tmp_path):
    def words(case, *flags, out="out"):
        return [
            "quantize",
            encoder(case),
            "--data",
            examples(case),
            "-o",
            tmp_path / out,
            "--cache",
            tmp_path / "cache",
            *flags,
        ]

    return words


@pytest.mark.parametrize("case", ["resnet-basic", "distilbert", "embedder-mean"])
def test_training_wins_back_what_rounding_lost(zubda, climb, case):
    static, trained = zubda.json(*climb(case, "--method", "qat", "--bits", 4, "--steps", 300))["candidates"]
    key = "drop" if "embedder" in case else "kld"
    assert trained[key] < 0.75 * static[key]


def test_training_on_labels_learns_them(zubda, encoder, examples, tmp_path):
    lines = examples("bert").read_text().splitlines()
    (tmp_path / "data.csv").write_text("text,label\n" + "".join(f"{line},map\n" for line in lines))
    flags = [
        "--method",
        "qat",
        "--teacher",
        "labels",
        "--steps",
        100,
        "--cache",
        tmp_path,
        "-o",
        tmp_path / "out",
    ]
    report = zubda.json("quantize", encoder("bert"), "--data", tmp_path / "data.csv", *flags)
    assert report["original"]["accuracy"] < 0.5 and report["accuracy"] > 0.9
    assert "labels in --data" in zubda.fails(
        "quantize", encoder("bert"), "--data", examples("bert"), *flags, "--force"
    )


def test_interrupted_training_goes_on_to_the_same_bytes(zubda, climb, tmp_path):
    flags = ["--method", "qat", "--bits", 4, "--steps", 600]
    zubda.json(*climb("vit", *flags, "--threads", 3, out="whole"))
    with subprocess.Popen(
        [zubda.path, *map(str, climb("vit", *flags, "--threads", 1))], stderr=subprocess.PIPE
    ) as process:
        assert process.stderr.readline().startswith(b"static")
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and not (tmp_path / "out").exists()
    assert "Going on with training" in zubda(*climb("vit", *flags)).stderr
    assert (tmp_path / "out" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()
    assert not list((tmp_path / "cache").iterdir())


def test_it_climbs_only_as_far_as_it_must(zubda, climb, tmp_path):
    easy = zubda.json(*climb("embedder-mean", "--max-drop", "1%"))
    first, *later = easy["candidates"]
    assert first["method"] == "dynamic" and first["meets_budget"] and first["decided"]
    assert [rung["method"] for rung in later] == ["static"] * (first["speedup"] < 1)
    assert any("slower" in warning for warning in easy["warnings"]) == (easy["speedup"] < 1)
    assert easy["weight_bytes"] == (tmp_path / "out" / WEIGHTS).stat().st_size
    assert json.loads((tmp_path / "out" / "quantization.json").read_text()) == easy

    hard = ["--bits", 4, "--steps", 2, "--force"]
    done = zubda(*climb("embedder-mean", "--max-drop", "0.00001%", *hard, "--json", out="missed"))
    rungs = json.loads(done.stdout)["candidates"]
    assert [rung["method"] for rung in rungs] == ["dynamic", "static", "qat", "mixed", "mixed", "mixed"]
    assert done.returncode == 1 and "nearest is mixed" in done.stderr and not (tmp_path / "missed").exists()
    assert rungs[1]["drop"] > rungs[3]["drop"] > rungs[4]["drop"] > rungs[5]["drop"]

    budget = f"{50 * (min(rung['drop'] for rung in rungs[:4]) + rungs[4]['drop'])}%"
    mixed = zubda.json(*climb("embedder-mean", "--max-drop", budget, *hard))
    assert len(mixed["float_layers"]) == 2 and len(mixed["candidates"]) == 5
    assert zubda("embed", tmp_path / "out", "a").returncode == 0


def test_few_data_are_said_to_be_few_and_repeats_count_once(zubda, encoder, examples, tmp_path):
    lines = examples("bert").read_text().splitlines()
    (tmp_path / "few.txt").write_text("\n".join(lines[:20] * 3))
    words = [
        "quantize",
        encoder("bert"),
        "--data",
        tmp_path / "few.txt",
        "--max-drop",
        "10%",
        "-o",
        tmp_path / "out",
        "--force",
    ]
    done = zubda(*words)
    assert "too few to decide" in done.stdout and "40 repeated" in done.stderr
    assert "12 items that calibration (4) and training (4) did not see" in done.stdout
    (tmp_path / "few.txt").write_text("\n".join(lines[:5] * 9))
    assert "at least 10" in zubda.fails(*words)


def test_wrong_usage(zubda, encoder, quantized, climb, tmp_path):
    assert "--data" in zubda.fails(
        "quantize", encoder("bert"), "--max-drop", "1%", "-o", tmp_path / "out", status=2
    )
    assert "--max-size" in zubda.fails(*climb("bert", "--max-size", "1M"), status=2)
    assert "already quantized" in zubda.fails(
        "quantize", quantized("bert"), "--method", "dynamic", "-o", tmp_path / "out"
    )
    blind = zubda("quantize", encoder("bert"), "--method", "dynamic", "-o", tmp_path / "out")
    assert blind.returncode == 0 and "Quality was not measured" in blind.stdout
