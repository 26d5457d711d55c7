import pytest
from sample_tensors import FORMS, mixed
from tensor_files import write_tensors


@pytest.fixture(params=FORMS)
def form(request):
    """The flags that choose a packed form."""
    return FORMS[request.param]


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    write_tensors(folder / "model.safetensors", mixed())
    (folder / "config.json").write_text('{"model_type": "unknown"}')
    return folder


@pytest.fixture
def packed(zubda, source, form, tmp_path):
    zubda.json("pack", source, "-o", tmp_path / "packed", *form)
    return tmp_path / "packed"
