import functools

import pytest
import tiny_models as tiny
from logits import evaluate
from quantized_models import Checkpoint


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A case's checkpoint and its folder, which tests must not change."""

    @functools.cache
    def write(case):
        checkpoint = Checkpoint(case)
        return checkpoint, checkpoint.write(tmp_path_factory.mktemp(case))

    return write


@pytest.fixture
def run(zubda, tmp_path):
    return lambda model, *flags: evaluate(zubda, model, tiny.TEXT, tmp_path, 32, *flags)
