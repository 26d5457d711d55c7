"""quantize --ram for classifiers and encoders."""

import pytest

pytestmark = pytest.mark.budget


@pytest.mark.parametrize("method", ["static", "qat"])
@pytest.mark.parametrize("case", ["bert", "resnet-basic"])
def test_the_least_memory_holds_and_gives_the_same_bytes(zubda, encoder, examples, tmp_path, case, method):
    command = ["quantize", encoder(case), "--data", examples(case), "--method", method, "--steps", 3, "-o"]
    zubda.json(*command, tmp_path / "free")
    zubda.in_least_memory(*command, tmp_path / "tight")
    assert len({(tmp_path / name / "zubda-int.safetensors").read_bytes() for name in ("free", "tight")}) == 1
