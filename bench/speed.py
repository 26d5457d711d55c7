"""Runs Zubda and its peers in alternation, each peer at its best settings, and prints the ratios."""

import fnmatch
import json
import statistics
from pathlib import Path

from common import common_arguments, model_folder, note, ratio, work_folder
from engines import DECODE, PREFILL, Contender, Figures, LlamaBench, LlamaCpp, Workload, Zubda
from to_gguf import FILE_TYPES, QUANTIZED, converted

MEMORY = "peak_rss_bytes"


def try_settings(contender: Contender, workload: Workload, record: Path) -> dict[str, Figures]:
    """One run of each setting, if there is a choice. They are kept in `record`, since they are slow."""
    if len(contender.settings) == 1:
        return {}
    known = json.loads(record.read_text()) if record.exists() else {}
    trials = known.setdefault(f"{contender.name} {workload}", {})
    for setting in sorted(contender.settings.keys() - trials.keys()):
        trials[setting] = contender.measure(setting, workload)
        record.write_text(json.dumps(known, indent=1))
        prefill, decode = trials[setting][PREFILL], trials[setting][DECODE]
        note(f"trial: {contender.name}, {setting}: {prefill:.1f} / {decode:.1f}")
    return {setting: trials[setting] for setting in contender.settings}


def best_settings(contender: Contender, trials: dict[str, Figures]) -> dict[str, str]:
    """The fastest setting for prefill, and for decode."""
    if not trials:
        return dict.fromkeys((PREFILL, DECODE), next(iter(contender.settings)))
    return {
        phase: max((trials[setting][phase], setting) for setting in trials)[1] for phase in (PREFILL, DECODE)
    }


def one_round(contender: Contender, trials: dict[str, Figures], workload: Workload) -> Figures:
    """Each figure is the one that favours a peer. Its memory is the least of any setting, fast or not."""
    best = best_settings(contender, trials)
    runs = [contender.measure(setting, workload) for setting in sorted(set(best.values()))]
    figures = runs[0] | {phase: max(run[phase] for run in runs) for phase in best}
    if MEMORY in figures:
        figures[MEMORY] = min(run[MEMORY] for run in [*runs, *trials.values()])
    return figures


def report(rounds: dict[str, list[Figures]], best: dict[str, dict[str, str]]) -> None:
    ours = rounds["Zubda"]
    print(f"Zubda: {ours[0]['bits_per_weight']:.3f} bits per weight, {ours[0]['isa']}")
    for key, title, scale in (
        (PREFILL, "Prefill, tokens/s", 1),
        (DECODE, "Decode, tokens/s", 1),
        (MEMORY, "Peak memory, MB", 1e6),
    ):
        print(title)
        for name, figures in rounds.items():
            if key not in figures[0]:
                continue
            values = [run[key] for run in figures]
            versus = "" if name == "Zubda" else f"Zubda is {ratio([run[key] for run in ours], values)}"
            print(
                f"  {statistics.median(values) / scale:9.2f}  {versus:<32}{name}  {best[name].get(key, '')}"
            )


def main() -> None:
    parser = common_arguments(__doc__, rounds=5)
    parser.add_argument("--prompt-tokens", type=int, default=256)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--weights", default="exact")
    parser.add_argument("--isa", default="auto", help="for the first contender, to match the peer's build")
    parser.add_argument("--plain", action="store_true", help="also time --weights plain")
    parser.add_argument("--llama-bench", type=Path, action="append", default=[], help="a further peer")
    parser.add_argument("--packed", type=Path, help="also time this packed form of the model")
    parser.add_argument("--quantized", type=Path, help="time this quantized form instead, against Q4_K_M")
    parser.add_argument("--gguf", type=str.lower, help="all run one GGUF file of this recipe, such as Q4_K_M")
    parser.add_argument("--no-peer", action="store_true", help="leave llama.cpp out")
    parser.add_argument("--peer-settings", default="*", help="try only these, such as 'f16*mmap 0'")
    arguments = parser.parse_args()
    workload = Workload(arguments.threads, arguments.prompt_tokens, arguments.new_tokens, arguments.depth)

    folder = model_folder(arguments.model)
    work = work_folder(arguments)
    kinds = [arguments.gguf] if arguments.gguf else [QUANTIZED] if arguments.quantized else FILE_TYPES
    files = {kind: converted(folder, kind, work) for kind in kinds}
    ours = files[arguments.gguf] if arguments.gguf else arguments.quantized or folder
    contenders: list[Contender] = [Zubda("Zubda", arguments.zubda, ours, arguments.weights, arguments.isa)]
    if arguments.packed:
        contenders.append(Zubda("Zubda, packed folder", arguments.zubda, arguments.packed, arguments.weights))
    if arguments.plain:
        contenders.append(Zubda("Zubda, plain weights", arguments.zubda, folder, "plain"))
    peers: list[Contender] = [] if arguments.no_peer else [LlamaCpp(files)]
    for peer in peers + [LlamaBench(program, files) for program in arguments.llama_bench]:
        chosen = fnmatch.filter(peer.settings, arguments.peer_settings)
        if not chosen:
            parser.error(f"--peer-settings fits none of {peer.name}'s: {'; '.join(peer.settings)}")
        peer.settings = {name: peer.settings[name] for name in chosen}
        contenders.append(peer)
    trials = {each.name: try_settings(each, workload, work / "trials.json") for each in contenders}

    rounds: dict[str, list[Figures]] = {contender.name: [] for contender in contenders}
    for number in range(arguments.rounds):
        note(f"round {number + 1} of {arguments.rounds}")
        for contender in contenders:
            rounds[contender.name].append(one_round(contender, trials[contender.name], workload))
    print(arguments.model, *workload.flags())
    report(rounds, {each.name: best_settings(each, trials[each.name]) for each in contenders})


if __name__ == "__main__":
    main()
