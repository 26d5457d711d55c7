"""Times a question about a picture to its first token, beside llama.cpp and PyTorch. Loading is not timed."""

import statistics
import sys
from pathlib import Path

from common import common_arguments, model_folder, note, ratio, run_for_json, work_folder
from to_gguf import converted

PEER = Path(__file__).with_name("picture_peer.py")


def main() -> None:
    parser = common_arguments(__doc__, rounds=3)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--prompt", default="Describe this picture.")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="time these peers alone")
    arguments = parser.parse_args()
    folder, work = model_folder(arguments.model), work_folder(arguments)
    asking = [arguments.prompt, "--image", arguments.picture, f"--threads={arguments.threads}"]
    peer = [sys.executable, PEER, folder, *asking]
    contenders = {"Zubda": [arguments.zubda, "run", folder, *asking, "--max-tokens=1", "--json"]}
    for dtype in ("float32", "bfloat16"):
        contenders[f"pytorch-{dtype}"] = [*peer, "--dtype", dtype]
    for kind in ("f16", "bf16", "f32"):
        files = ["--gguf", converted(folder, kind, work), converted(folder, kind, work, projector=True)]
        for flash in (0, 1):
            contenders[f"llama.cpp-{kind}-flash{flash}"] = [*peer, *files, "--flash", flash]
    names = ["Zubda", *(arguments.only or list(contenders)[1:])]

    seconds: dict[str, list[float]] = {name: [] for name in names}
    tokens = {}
    for name in names * arguments.rounds:
        report = run_for_json(*contenders[name])
        tokens[name] = report["prompt_tokens"]
        seconds[name].append(tokens[name] / report["prefill_tokens_per_s"])
        note(f"{name}: {seconds[name][-1]:.2f} s")
    for name in names:
        versus = "" if name == "Zubda" else f"Zubda takes {ratio(seconds['Zubda'], seconds[name])}"
        print(f"  {statistics.median(seconds[name]):6.2f} s  {tokens[name]:5} tokens  {versus:<36}{name}")


if __name__ == "__main__":
    main()
