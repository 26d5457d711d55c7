"""Getting logits out of `zubda eval`, and comparing them."""

import numpy as np


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def kl_divergence(reference, ours):
    """For each position."""
    expected = log_softmax(reference)
    return (np.exp(expected) * (expected - log_softmax(ours))).sum(axis=-1)


def evaluate(zubda, model, text, scratch, context, *flags):
    """The report and the logits, [context, vocabulary], of the text's first chunk."""
    (scratch / "text.txt").write_text(text, encoding="utf-8")
    saved = scratch / "logits.npy"
    report = zubda.json(
        "eval",
        model,
        "--text",
        scratch / "text.txt",
        "--context",
        context,
        "--chunks",
        1,
        "--save-logits",
        saved,
        *flags,
    )
    return report, np.load(saved)[0]


def runnable_instruction_sets(zubda, model):
    sets = [name + way for name in ("avx512", "avx2", "neon") for way in ("", "-nodot")] + ["portable"]
    results = {isa: zubda("run", model, "x", "--raw", "--max-tokens", 0, "--isa", isa) for isa in sets}
    assert all(done.returncode == 0 or "cannot run it" in done.stderr for done in results.values())
    return [isa for isa, done in results.items() if done.returncode == 0]
