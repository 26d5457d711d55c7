import functools

import pytest
from quantized_models import Checkpoint


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A case's checkpoint and its folder, which tests must not change."""

    @functools.cache
    def write(case):
        checkpoint = Checkpoint(case)
        return checkpoint, checkpoint.write(tmp_path_factory.mktemp(case))

    return write
