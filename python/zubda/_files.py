"""Work on a model's files. Each returns what the command of its name prints with --json."""

import json
from typing import Any, Literal

from zubda import _native
from zubda._errors import UsageError
from zubda._values import Place, Size, to_bytes

Report = dict[str, Any]


def _parsed(text: str) -> Report:
    report: Report = json.loads(text)
    return report


def inspect(model: Place, *, tensors: bool = False) -> Report:
    """How much smaller a model can be without losing a bit."""
    return _parsed(_native.inspect(model, bool(tensors)))


def pack(
    model: Place, output: Place, *, archive: bool = False, force: bool = False, threads: int | None = None
) -> Report:
    """Writes a model in a smaller form that keeps every bit."""
    return _parsed(_native.pack(model, output, bool(archive), {"force": force, "threads": threads}))


def unpack(
    model: Place,
    output: Place,
    *,
    accept_changes: bool = False,
    force: bool = False,
    threads: int | None = None,
) -> Report:
    """Restores the original files of a packed model or an archive."""
    return _parsed(_native.unpack(model, output, bool(accept_changes), {"force": force, "threads": threads}))


def quantize(
    model: Place,
    output: Place,
    *,
    max_size: Size | None = None,
    fit: Size | None = None,
    ram: Size | None = None,
    context: int | None = None,
    max_kld: float | None = None,
    max_drop: str | None = None,
    method: Literal["dynamic", "static", "qat"] | None = None,
    data: Place | None = None,
    cache: Place | None = None,
    calibration_tokens: int | None = None,
    training_tokens: int | None = None,
    epochs: int | None = None,
    bits: Literal[8, 7, 4] | None = None,
    steps: int | None = None,
    teacher: Literal["original", "labels"] | None = None,
    force: bool = False,
    threads: int | None = None,
) -> Report:
    """Writes the best model within a size, or the smallest within a loss of quality, such as max_drop="2%".

    If the budget cannot be met, nothing is written, and the Error gives the nearest result's figures.
    """
    if not isinstance(max_drop, str | None):
        raise UsageError(f'max_drop must be a percentage such as "2%", not {max_drop!r}')
    options = {
        "max_size": to_bytes("max_size", max_size),
        "fit": to_bytes("fit", fit),
        "ram": to_bytes("ram", ram),
        "context": context,
        "max_kld": max_kld,
        "max_drop": None if max_drop is None else _native.parse_percent("max_drop", max_drop),
        "method": method,
        "data": data,
        "cache": cache,
        "calibration_tokens": calibration_tokens,
        "training_tokens": training_tokens,
        "epochs": epochs,
        "bits": bits,
        "steps": steps,
        "teacher": teacher,
        "force": force,
        "threads": threads,
    }
    return _parsed(_native.quantize(model, output, options))
