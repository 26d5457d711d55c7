import pytest
import tiny_models as tiny
from logits import evaluate, kl_divergence


@pytest.fixture
def score(zubda, tmp_path):
    """A model's report and logits."""
    return lambda model, *flags, context=tiny.CONTEXT: evaluate(
        zubda, model, tiny.TEXT, tmp_path, context, *flags
    )


@pytest.fixture
def assert_same_model(zubda, score):
    """The same logits, and the same prompt and answer in a chat."""

    def check(folder, file, context=tiny.CONTEXT):
        expected, logits = (score(model, "--kv", "f32", context=context)[1] for model in (folder, file))
        assert kl_divergence(expected, logits).max() < 1e-6
        chats = [
            zubda.json("run", model, "A buzzing fly", "--max-tokens", 4, "--kv", "f32")
            for model in (folder, file)
        ]
        for key in ("prompt_tokens", "tokens", "text"):
            assert chats[0][key] == chats[1][key]

    return check
