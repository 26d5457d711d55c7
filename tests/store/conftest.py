"""Fixtures that drive the store through tests/store_driver, cut off from the user's cache and network."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from mock_hub import MODEL, MockHub


@pytest.fixture(scope="session")
def driver(zubda):
    return zubda.path.parent / "tests" / "store_driver"


@pytest.fixture(scope="session")
def read_weights(driver):
    def read(*paths):
        lines = subprocess.run([driver, "read", *paths], capture_output=True, check=True).stdout
        return [json.loads(line) for line in lines.splitlines()]

    return read


class Client:
    """Resolves names with only the variables in `env`, and those given to a call."""

    def __init__(self, driver, home, endpoint):
        self.driver, self.home = driver, home
        self.env = {"HOME": home, "HF_HOME": home / "hf", "HF_ENDPOINT": endpoint}
        self.folder = home / "hf" / "hub" / "models--acme--tiny"
        self.notes = ""

    def variables(self, extra):
        return {name: str(value) for name, value in {**self.env, **extra}.items() if value is not None}

    def start(self, model=MODEL, parts="all", before=None, **env):
        return subprocess.Popen(
            [self.driver, "resolve", model, parts],
            env=self.variables(env),
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=before,
        )

    def finish(self, process, status=0):
        try:
            output, self.notes = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.notes
        return Path(output.strip())

    def resolve(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def files(self, *args, **options):
        """The content of the resolved folder."""
        folder = self.resolve(*args, **options)
        return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if not p.is_dir()}

    def error(self, *args, **options):
        self.finish(self.start(*args, **options), status=1)
        assert self.notes.count("zubda: ") == 1, self.notes
        line = self.notes.splitlines()[-1]
        assert line.startswith("zubda: "), self.notes
        return line

    def reference(self, code):
        """Runs huggingface_hub on the same cache; it reads its variables only on import."""
        script = f"from huggingface_hub import hf_hub_download, snapshot_download\nM = {MODEL!r}\n{code}"
        env = self.variables({"HF_HUB_DISABLE_TELEMETRY": 1, "HF_HUB_DISABLE_XET": 1})
        done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture
def model():
    """The files that a model needs. The hub's code never looks inside weights."""
    return {
        "config.json": b'{"model_type": "llama"}',
        "generation_config.json": b'{"eos_token_id": 2}',
        "tokenizer.json": b'{"model": {}}',
        "tokenizer_config.json": b'{"chat_template": "{{ messages }}"}',
        "model.safetensors": random.Random(0).randbytes(200_000),
    }


@pytest.fixture
def hub(model):
    spare = ["README.md", "merges.txt", "pytorch_model.bin", "consolidated.safetensors", "trainer_state.json"]
    spare += ["onnx/config.json", "onnx/model.onnx", "original/model.safetensors"]
    with MockHub() as server:
        server.publish({name: name.encode() for name in spare} | model)
        yield server


@pytest.fixture
def client(driver, hub, tmp_path):
    return Client(driver, tmp_path, hub.url)
