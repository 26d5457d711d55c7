"""Times `zubda run` to its first token, beside one read of the weights and beside llama.cpp."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from common import common_arguments, model_folder, ratio, run_for_json, work_folder
from engines import LlamaCpp, Workload
from to_gguf import FILE_TYPES, converted


def read_seconds(files: list[Path]) -> float:
    buffer = bytearray(1 << 17)
    start = time.perf_counter()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def first_output_seconds(command: list[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        if child.stdout is None or not child.stdout.read(1):
            raise SystemExit(f"{' '.join(command)} printed nothing")
        seconds = time.perf_counter() - start
        child.communicate()
    return seconds


def main() -> None:
    parser = common_arguments(__doc__, rounds=7)
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--packed", type=Path, help="run this packed form of the model")
    parser.add_argument(
        "--no-peer", action="store_true", help="leave llama.cpp out, so that the runs come back to back"
    )
    parser.add_argument(
        "--gguf", type=str.lower, help="both run one GGUF file of this recipe, such as Q4_K_M"
    )
    arguments = parser.parse_args()
    folder = model_folder(arguments.model)
    peer_kinds = () if arguments.no_peer else FILE_TYPES
    kinds = [arguments.gguf] if arguments.gguf else peer_kinds
    files = {kind: converted(folder, kind, work_folder(arguments)) for kind in kinds}
    weights = [files[arguments.gguf]] if arguments.gguf else list(folder.glob("*.safetensors"))
    run = [
        str(arguments.zubda),
        "run",
        str(arguments.packed or files.get(arguments.gguf, folder)),
        arguments.prompt,
        "--max-tokens=1",
        f"--threads={arguments.threads}",
    ]
    workload = Workload(arguments.threads, run_for_json(*run, "--json")["prompt_tokens"], 0, 0)
    peer = LlamaCpp(files)
    # Mapping saves a copy, unless the weights are repacked anyway.
    settings = [name for name in peer.settings if arguments.gguf or name.endswith("mmap 1")]

    timers: dict[str, Callable[[], float]] = {
        "Zubda": lambda: first_output_seconds(run),
        "one read of the weights": lambda: read_seconds(weights),
        "llama.cpp": lambda: min(
            peer.measure(setting, workload, "--no-warm-up")["first_token_seconds"] for setting in settings
        ),
    }
    if arguments.no_peer:
        del timers["llama.cpp"]
    # The first round only fills the page cache.
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(arguments.rounds + 1)][1:]
    print(f"{arguments.model}: seconds to the first token of a prompt of {workload.prompt_tokens}")
    for name in timers:
        seconds = [times[name] for times in rounds]
        versus = (
            "" if name == "Zubda" else f"Zubda takes {ratio([times['Zubda'] for times in rounds], seconds)}"
        )
        print(f"  {statistics.median(seconds):6.3f}  {versus:<36}{name}")


if __name__ == "__main__":
    main()
