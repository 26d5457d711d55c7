"""Measures how far Zubda and llama.cpp, on one GGUF file, are from the same weights in F32."""

from pathlib import Path

import llama_cpp
import numpy as np
from common import common_arguments, model_folder, run_for_json, work_folder
from numpy.typing import NDArray
from to_gguf import converted, quantize

CONTEXT = 256
Logits = NDArray[np.float32]


def peer_logits(file: Path, text: Path, chunks: int, threads: int) -> Logits:
    """[chunks, CONTEXT, vocabulary], on the chunks that `zubda eval` takes."""
    model = llama_cpp.Llama(str(file), n_ctx=CONTEXT, n_threads_batch=threads, logits_all=True, verbose=False)
    ids = model.tokenize(text.read_bytes())
    beginning = model.tokenize(b"")
    rows = []
    for first in range(0, chunks * CONTEXT, CONTEXT):
        model.reset()
        model.eval(beginning + ids[first + len(beginning) : first + CONTEXT])
        rows.append(model.scores.copy())
    return np.stack(rows)


def divergence(reference: Logits, logits: Logits) -> float:
    """The mean KL divergence over the second half of each chunk."""

    def log_softmax(rows: Logits) -> NDArray[np.float64]:
        scored = rows[:, CONTEXT // 2 :].astype(np.float64)
        scored -= scored.max(axis=-1, keepdims=True)
        scored -= np.log(np.exp(scored).sum(axis=-1, keepdims=True))
        return scored

    expected = log_softmax(reference)
    return float((np.exp(expected) * (expected - log_softmax(logits))).sum(axis=-1).mean())


def main() -> None:
    parser = common_arguments(__doc__, rounds=4)
    parser.add_argument("--text", type=Path, required=True, help="a round scores one chunk of it")
    parser.add_argument("--gguf", type=str.lower, nargs="+", required=True, help="recipes, such as Q4_K_M")
    arguments = parser.parse_args()
    work = work_folder(arguments)
    widened, saved = work / "widened.gguf", work / "logits.npy"
    job = (arguments.text, arguments.rounds, arguments.threads)
    for recipe in arguments.gguf:
        file = converted(model_folder(arguments.model), recipe, work)
        quantize(file, "f32", widened)
        reference = peer_logits(widened, *job)
        flags = [f"--context={CONTEXT}", f"--chunks={arguments.rounds}", f"--save-logits={saved}", "--json"]
        run_for_json(arguments.zubda, "eval", file, "--text", arguments.text, *flags)
        ours, theirs = divergence(reference, np.load(saved)), divergence(reference, peer_logits(file, *job))
        print(f"{recipe}: Zubda {ours:.6f}, llama.cpp {theirs:.6f}", flush=True)
        widened.unlink()
        saved.unlink()


if __name__ == "__main__":
    main()
