"""Routing traces, and `zubda balance`."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tiny_models as tiny
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def routing(zubda, scoring, tmp_path_factory):
    file = tmp_path_factory.mktemp("routing") / "routing.safetensors"
    zubda.json(*scoring, "--save-routing", file)
    return file


def test_the_figures_follow_from_the_file(zubda, routing):
    choices = load_file(routing)["choices"]
    assert choices.shape == (5, 6, 150, 2) and (choices[..., 0] < choices[..., 1]).all()
    # [layers, micro-batches, ranks]
    loads = (choices.reshape(5, 4, -1, 1) // 3 == np.arange(3)).sum(axis=2)
    waves = np.zeros((8, 3))
    for part in range(4):
        waves[part : part + 5] += loads[:, part]
    figures = zubda.json("balance", routing, "--ranks", 3)["under_utilization"]
    assert list(figures) == ["none", "maxutil", "cumutil", "diffpeak", "wave", "auto"]
    for name, steps in {"none": loads.sum(axis=1), "wave": waves}.items():
        assert figures[name] == pytest.approx(1 - steps.sum() / (3 * steps.max(axis=1).sum()))


def test_a_placement_and_a_chart(zubda, routing, tmp_path):
    placement, chart = tmp_path / "placement.json", tmp_path / "ranks.svg"
    report = zubda.json("balance", routing, "--ranks", 3, "--save-placement", placement, "--svg", chart)
    assert report["placed_under_utilization"]["none"] < report["under_utilization"]["none"]
    assert all(
        sorted(layer) == [0, 0, 0, 1, 1, 1, 2, 2, 2] for layer in json.loads(placement.read_text())["owners"]
    )
    placement.write_bytes(b"\xef\xbb\xbf" + placement.read_bytes().replace(b"\n", b"\r\n"))
    again = zubda.json("balance", routing, "--ranks", 3, "--placement", placement)
    assert again["under_utilization"] == report["placed_under_utilization"]

    boxes = ElementTree.parse(chart).getroot().findall("{http://www.w3.org/2000/svg}rect")
    widths = np.array([float(box.get("width")) for box in boxes[3:]]).reshape(6, 3, 2)
    idle = widths[..., 1].sum(axis=1) / widths.sum(axis=(1, 2))
    assert idle == pytest.approx(list(report["under_utilization"].values()), abs=0.001)


def test_maxutil_is_left_out_of_many_micro_batches(zubda, routing):
    figures = zubda.json("balance", routing, "--ranks", 3, "--micro-batches", 17)["under_utilization"]
    assert figures["maxutil"] is None and figures["wave"] > 0
    assert "maxutil is left out" in zubda("balance", routing, "--ranks", 3, "--micro-batches", 17).stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:-1],
        lambda good: good[:-1] + b"\x01",
        lambda good: good[:-2] + bytes([good[-2] ^ 1, 0]),
        lambda good: good.replace(b'"9"', b'"8"'),
        lambda good: good.replace(b"zubda-routing", b"other-routing"),
    ],
)
def test_a_damaged_trace_is_named(zubda, routing, tmp_path, damage):
    (tmp_path / "bad").write_bytes(damage(routing.read_bytes()))
    error = zubda.fails("balance", tmp_path / "bad", "--ranks", 2)
    assert str(tmp_path / "bad") in error and "--save-routing" in error


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"format": "other"}, "format"),
        ({"version": 2}, "update"),
        ({"ranks": 4}, "is 4, but there are 3"),
        ({"owners": [[0] * 9] * 4}, "4 layers"),
        ({"owners": [[0] * 8] * 5}, "8 experts"),
        ({"owners": [[3] * 9] * 5}, "owners"),
    ],
)
def test_a_wrong_placement_is_named(zubda, routing, tmp_path, change, named):
    good = {"format": "zubda-placement", "version": 1, "ranks": 3, "owners": [[0, 1, 2] * 3] * 5}
    (tmp_path / "placement.json").write_text(json.dumps(good | change))
    error = zubda.fails("balance", routing, "--ranks", 3, "--placement", tmp_path / "placement.json")
    assert "placement.json" in error and named in error


def test_wrong_flags(zubda, routing, text, tmp_path):
    assert "--ranks" in zubda.fails("balance", routing, status=2)
    assert "--ranks" in zubda.fails("balance", routing, "--ranks", 257, status=2)
    assert "at most 9 ranks" in zubda.fails("balance", routing, "--ranks", 10)
    alias = routing.with_suffix(".svg")
    alias.symlink_to(routing)
    assert "same file" in zubda.fails("balance", routing, "--ranks", 2, "--svg", alias, status=2)
    dense = tiny.write_model(tmp_path / "dense")
    assert "dense" in zubda.fails("eval", dense, "--text", text, "--save-routing", tmp_path / "routing")
    assert [file.name for file in tmp_path.iterdir()] == ["dense"]
