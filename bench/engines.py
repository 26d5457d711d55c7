"""The engines that a benchmark can time, each with the settings worth trying."""

import itertools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from common import run_for_json
from to_gguf import FILE_TYPES

Figures = dict[str, float]
PREFILL = "prefill_tokens_per_s"
DECODE = "decode_tokens_per_s"


@dataclass(frozen=True)
class Workload:
    threads: int
    prompt_tokens: int
    new_tokens: int
    depth: int

    def flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items()]


class Contender:
    """An engine, whose `settings` are its extra command-line words by name."""

    name: str
    settings: dict[str, list[object]]

    def measure(self, setting: str, workload: Workload) -> Figures:
        raise NotImplementedError


class Zubda(Contender):
    def __init__(self, name: str, program: Path, model: Path, weights: str, isa: str = "auto") -> None:
        self.name = name
        self.program = program
        self.settings = {weights: [model, "--weights", weights, "--isa", isa]}

    def measure(self, setting: str, workload: Workload) -> Figures:
        words = [*self.settings[setting], *workload.flags(), "--repeats=1", "--json"]
        figures: Figures = run_for_json(self.program, "bench", *words)
        return figures


class LlamaCpp(Contender):
    def __init__(self, files: dict[str, Path]) -> None:
        self.name = "llama.cpp"
        self.settings = {
            f"{kind}, flash {flash}, mmap {mmap}": [file, f"--flash={flash}", f"--mmap={mmap}"]
            for (kind, file), flash, mmap in itertools.product(files.items(), (0, 1), (1, 0))
        }

    def measure(self, setting: str, workload: Workload, *extra: str) -> Figures:
        script = Path(__file__).with_name("llama_cpp_peer.py")
        figures: Figures = run_for_json(
            sys.executable, script, *self.settings[setting], *workload.flags(), *extra
        )
        return figures


class LlamaBench(Contender):
    """Any build of llama-bench. Its decode starts from an empty context, which slightly favours it."""

    def __init__(self, program: Path, files: dict[str, Path]) -> None:
        self.name = str(program)
        usage = subprocess.run([program, "--help"], capture_output=True, text=True).stdout
        self.settings = {}
        for (kind, file), flash in itertools.product(files.items(), (0, 1)):
            words: list[object] = ["-m", file, "-fa", flash]
            self.settings[f"{kind}, flash {flash}, as stored"] = words
            if kind not in FILE_TYPES and "-rtr" in usage:
                self.settings[f"{kind}, flash {flash}, repacked"] = [*words, "-rtr", 1]

    def measure(self, setting: str, workload: Workload) -> Figures:
        words = ["-t", workload.threads, "-p", workload.prompt_tokens, "-n", workload.new_tokens, "-r", 1]
        depth = ["-d", workload.depth] if workload.depth else []
        rows = run_for_json(self.name, *self.settings[setting], *words, *depth, "-o", "json")
        return {DECODE if row["n_gen"] else PREFILL: row["avg_ts"] for row in rows}
