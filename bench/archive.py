"""Times the archive's coder beside ZipNN's, in memory and in alternation, on a BF16 model's first file."""

import statistics
import time
from typing import Any

import torch
from common import common_arguments, model_folder, ratio, run_for_json

# ZipNN compiles two helpers that it does not use here with torch.jit.script, which recent PyTorch cannot do.
torch.jit.script = lambda function: function  # type: ignore[assignment, misc]

from zipnn import ZipNN  # noqa: E402


def time_zipnn(data: bytes, threads: int) -> dict[str, Any]:
    coder = ZipNN(bytearray_dtype="bfloat16", threads=threads)
    scratch = bytearray(data)  # It rearranges its input in place.
    start = time.perf_counter()
    coded = coder.compress(scratch)
    middle = time.perf_counter()
    restored = coder.decompress(coded)
    end = time.perf_counter()
    if bytes(restored) != data:
        raise SystemExit("ZipNN's round trip changed the data")
    return {
        "pack_bytes_per_s": len(data) / (middle - start),
        "unpack_bytes_per_s": len(data) / (end - middle),
        "coded_bytes": len(coded),
    }


def main() -> None:
    arguments = common_arguments(__doc__, rounds=5).parse_args()
    path = min(model_folder(arguments.model).glob("*.safetensors"))
    data = path.read_bytes()
    data = data[8 + int.from_bytes(data[:8], "little") :]
    ours, theirs = [], []
    for _ in range(arguments.rounds):
        ours.append(run_for_json(arguments.zubda.with_name("archive_speed"), path, arguments.threads))
        # Like ours, it is timed after a warm-up, and here it keeps the better of the two.
        runs = [time_zipnn(data, arguments.threads) for _ in range(2)]
        theirs.append({key: max(run[key] for run in runs) for key in runs[0]})

    print(f"{arguments.model}, {arguments.threads} threads")
    for key, title in (("pack_bytes_per_s", "Pack"), ("unpack_bytes_per_s", "Unpack")):
        rates = [[run[key] / 1e9 for run in runs] for runs in (ours, theirs)]
        own, peer = map(statistics.median, rates)
        print(f"  {title:<7}Zubda {own:.2f} GB/s, ZipNN {peer:.2f} GB/s: {ratio(*rates)}")
    print(
        "  Bits per weight: Zubda {:.3f}, ZipNN {:.3f}".format(
            *(16 * runs[0]["coded_bytes"] / len(data) for runs in (ours, theirs))
        )
    )


if __name__ == "__main__":
    main()
