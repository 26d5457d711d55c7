"""Times a classifier on one input, in F32 and quantized, in alternation with ONNX Runtime and LiteRT."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

from common import common_arguments, model_folder, note, ratio, run_for_json, work_folder
from onnx_peer import latency_ms, made_up_inputs, variants
from runtimes import LiteRt, accuracies, median_ms

# What each time is divided by.
AGAINST = {
    "Zubda, int8": "Zubda, F32",
    "ONNX Runtime, Zubda's export": "ONNX Runtime, F32",
    "LiteRT, Zubda's export": "LiteRT, F32",
}


def main() -> None:
    parser = common_arguments(__doc__, rounds=5)
    parser.add_argument("--quantized", type=Path, required=True, help="the folder that `zubda quantize` made")
    parser.add_argument(
        "--repeats", type=int, default=30, help="runs in each round, of which the median counts"
    )
    parser.add_argument("--isa", default="auto")
    parser.add_argument("--classes", type=Path, help="the val/ that it was checked on, to score the exports")
    arguments = parser.parse_args()
    folder, work = model_folder(arguments.model), work_folder(arguments)

    def export(model: Path, name: str) -> Path:
        file = work / name
        run_for_json(arguments.zubda, "export", model, f"--{file.suffix[1:]}", file, "--force", "--json")
        return file

    files = variants(folder, work) | {"Zubda's export": export(arguments.quantized, "int8.onnx")}
    lite_files = {}
    if "pixel_values" in made_up_inputs(folder):
        lite_files = {
            "F32": export(folder, "f32.tflite"),
            "Zubda's export": export(arguments.quantized, "int8.tflite"),
        }
    if arguments.classes:
        verdicts = json.loads((arguments.quantized / "quantization.json").read_text())["exports"]
        for name, accuracy in accuracies(
            work / "int8.onnx", work / "int8.tflite", arguments.classes, arguments.threads
        ).items():
            print(f"{name}: accuracy {accuracy:.2%}; the verdict said {verdicts[name]['accuracy']:.2%}")

    times: dict[str, list[float]] = defaultdict(list)
    flags = [
        f"--threads={arguments.threads}",
        f"--repeats={arguments.repeats}",
        f"--isa={arguments.isa}",
        "--json",
    ]
    for number in range(arguments.rounds):
        note(f"round {number + 1} of {arguments.rounds}")
        for name, model in (("Zubda, F32", folder), ("Zubda, int8", arguments.quantized)):
            times[name].append(run_for_json(arguments.zubda, "bench", model, *flags)["latency_ms"])
        for name, file in files.items():
            times[f"ONNX Runtime, {name}"].append(
                latency_ms(file, folder, arguments.threads, arguments.repeats)
            )
        for name, file in lite_files.items():
            times[f"LiteRT, {name}"].append(
                median_ms(LiteRt(file, arguments.threads).interpreter.invoke, arguments.repeats)
            )
    for name, own in times.items():
        other = AGAINST.get(name, "Zubda, F32" if "F32" in name else "Zubda, int8")
        versus = "" if name == other else f", {ratio(own, times[other])} as long as {other}"
        print(f"{name}: {statistics.median(own):.2f} ms{versus}")


if __name__ == "__main__":
    main()
