import json
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))

from tokenizer_kit import Pair


@pytest.fixture(scope="session")
def open_pair(zubda):
    return lambda folder: Pair(zubda.path.parent / "tests" / "tokenizer_driver", folder)


@pytest.fixture
def make_pair(open_pair, tmp_path):
    def make(description):
        (tmp_path / "tokenizer.json").write_text(json.dumps(description))
        return open_pair(tmp_path)

    return make
