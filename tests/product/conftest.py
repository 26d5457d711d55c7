import functools

import numpy as np
import pytest
import tiny_encoders
import tiny_models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A case's folder, which tests must not change."""

    @functools.cache
    def write(case):
        maker = tiny_models.write_model if case in tiny_models.CONFIGS else tiny_encoders.write_encoder
        return maker(tmp_path_factory.mktemp(case), case)

    return write


@pytest.fixture(scope="session")
def prose(tmp_path_factory):
    """Long enough to calibrate on."""
    file = tmp_path_factory.mktemp("prose") / "prose.txt"
    words = tiny_models.TEXT.split()
    random = np.random.RandomState(1)
    file.write_text("".join(" ".join(random.permutation(words)) + "\n" for _ in range(12)), encoding="utf-8")
    return file
