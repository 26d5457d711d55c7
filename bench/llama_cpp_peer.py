"""Times llama.cpp once, through its C interface, and prints the figures under the names that Zubda uses."""

import argparse
import json
import random
import time
from pathlib import Path

import llama_cpp as llama

BATCH = 512


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


class Peer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        llama.llama_backend_init()
        model_settings = llama.llama_model_default_params()
        if not arguments.mmap:
            model_settings.load_mode = llama.LLAMA_LOAD_MODE_NONE
        model_settings.use_extra_bufts = not arguments.no_repack
        model = llama.llama_model_load_from_file(bytes(arguments.file), model_settings)
        if not model:
            raise SystemExit(f"llama.cpp cannot load {arguments.file}")
        settings = llama.llama_context_default_params()
        length = arguments.depth + arguments.prompt_tokens + arguments.new_tokens
        settings.n_ctx, settings.n_seq_max = length * arguments.sequences, arguments.sequences
        settings.n_batch = settings.n_ubatch = BATCH
        settings.n_threads = settings.n_threads_batch = arguments.threads
        settings.flash_attn_type = arguments.flash
        context = llama.llama_init_from_model(model, settings)
        if not context:
            raise SystemExit("llama.cpp cannot make a context")
        self.context = context
        self.given: list[int] = json.loads(arguments.tokens.read_text()) if arguments.tokens else []
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def feed(self, count: int, batch: int) -> float:
        """Tokens per second."""
        start = time.perf_counter()
        for first in range(0, count, batch):
            size = min(batch, count - first)
            ids, self.given = self.given[:size], self.given[size:]
            ids += random.choices(range(self.vocabulary), k=size - len(ids))
            tokens = (llama.llama_token * size)(*ids)
            if llama.llama_decode(self.context, llama.llama_batch_get_one(tokens, size)) != 0:
                raise SystemExit("llama_decode failed")
        llama.llama_synchronize(self.context)
        return count / (time.perf_counter() - start)

    def feed_together(self, sequences: int, first: int, steps: int, each: int) -> float:
        """Steps of `each` tokens of every sequence, from the position `first`. Tokens per second, in all."""
        batch = llama.llama_batch_init(sequences * each, 0, 1)
        batch.n_tokens = sequences * each
        start = time.perf_counter()
        for step in range(steps):
            for at in range(batch.n_tokens):
                batch.token[at], batch.pos[at] = (
                    random.randrange(self.vocabulary),
                    first + step * each + at % each,
                )
                batch.n_seq_id[at], batch.seq_id[at][0], batch.logits[at] = (
                    1,
                    at // each,
                    at % each == each - 1,
                )
            if llama.llama_decode(self.context, batch) != 0:
                raise SystemExit("llama_decode failed")
        llama.llama_synchronize(self.context)
        return sequences * each * steps / (time.perf_counter() - start)

    def truncate(self, length: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), 0, length, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    for name in ("threads", "prompt-tokens", "new-tokens", "depth", "flash", "mmap"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--sequences", type=int, default=1, help="with more than one, only decoding is timed")
    parser.add_argument("--no-repack", action="store_true", help="a repacked copy cannot be paged out")
    parser.add_argument("--no-warm-up", action="store_true")
    parser.add_argument("--tokens", type=Path, help="a JSON list of ids, to feed instead of random ones")
    arguments = parser.parse_args()
    features = llama.llama_print_system_info().decode()
    if "AVX2 = 1" not in features and "NEON = 1" not in features:
        raise SystemExit(
            f"this llama.cpp has neither AVX2 nor NEON, so timing it would be unfair: {features}"
        )

    # Python's own memory and start-up time are not llama.cpp's.
    interpreter_bytes = memory_bytes("VmRSS")
    start = time.perf_counter()
    peer = Peer(arguments)
    if arguments.sequences > 1:
        peer.feed_together(arguments.sequences, 0, 1, arguments.prompt_tokens)
        rate = peer.feed_together(arguments.sequences, arguments.prompt_tokens, arguments.new_tokens, 1)
        return print(json.dumps({"decode_tokens_per_s": rate}))
    peer.feed(arguments.depth, BATCH)
    if not arguments.no_warm_up:
        peer.feed(1, 1)
        peer.truncate(arguments.depth)
    report = {"prefill_tokens_per_s": peer.feed(arguments.prompt_tokens, BATCH)}
    report["first_token_seconds"] = time.perf_counter() - start
    report["decode_tokens_per_s"] = peer.feed(arguments.new_tokens, 1)
    report["peak_rss_bytes"] = memory_bytes("VmHWM") - interpreter_bytes
    print(json.dumps(report))


if __name__ == "__main__":
    main()
