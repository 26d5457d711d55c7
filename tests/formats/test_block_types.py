"""Every block type decodes as the gguf package does, bit for bit."""

import subprocess

import gguf
import numpy as np
import pytest

TYPES = [kind for kind in gguf.quants._type_traits if gguf.GGML_QUANT_SIZES[kind][0] > 1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_random_blocks_decode_as_in_the_gguf_package(zubda, kind):
    rows, columns = 31, 8192
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind.value).integers(0, 256, (rows, columns // elements * size), np.uint8)
    expected = gguf.dequantize(blocks, kind)
    command = [zubda.path.parent / "tests" / "formats_driver", kind.name, str(columns)]
    output = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True).stdout
    assert output[2 * expected.nbytes :] == blocks.tobytes()
    numbers = ~np.isnan(expected)
    for decoded in np.frombuffer(output, np.float32, 2 * expected.size).reshape(2, rows, columns):
        assert np.array_equal(np.isnan(decoded), ~numbers)
        assert np.array_equal(decoded.view(np.uint32)[numbers], expected.view(np.uint32)[numbers])
