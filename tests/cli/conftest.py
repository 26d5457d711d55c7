import pytest
import tiny_models as tiny


@pytest.fixture
def model(tmp_path):
    return tiny.write_model(tmp_path / "model")
