import functools

import library_nets as nets
import numpy as np
import pytest
import tiny_encoders as tiny


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A case's folder, which tests must not change."""
    return functools.cache(lambda case: tiny.write_encoder(tmp_path_factory.mktemp(case), case))


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    return functools.cache(lambda case: tiny.write_examples(tmp_path_factory.mktemp("examples"), case))


@pytest.fixture(scope="session")
def quantized(zubda, encoder, examples, tmp_path_factory):
    @functools.cache
    def make(case, method="static", bits=8):
        out = tmp_path_factory.mktemp("quantized")
        zubda.json(
            "quantize",
            encoder(case),
            "--data",
            examples(case),
            "--method",
            method,
            "--bits",
            bits,
            "-o",
            out / "model",
            "--steps",
            3,
            "--cache",
            out,
        )
        return out / "model"

    return make


@pytest.fixture
def outputs(zubda, tmp_path):
    def run(command, model, *arguments):
        zubda.json(command, model, *arguments, "-o", tmp_path / "outputs.npy")
        return np.load(tmp_path / "outputs.npy")

    return run


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    """The arguments that name one of library_nets."""
    return functools.cache(lambda case: nets.write_net(tmp_path_factory.mktemp("net"), case))


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return tiny.write_inputs(tmp_path_factory.mktemp("pictures"), "timm")


@pytest.fixture(scope="session")
def quantized_net(zubda, net, examples, tmp_path_factory):
    """The folder, and the report."""

    @functools.cache
    def make(case, *flags):
        out = tmp_path_factory.mktemp("quantized")
        data = examples("timm" if case in nets.PICTURES else "bert")
        return out / "model", zubda.json(
            "quantize", *net(case), "--data", data, "-o", out / "model", "--cache", out, *flags
        )

    return make
