"""Writes what torch.save() would, without PyTorch. A live test checks that torch.load() agrees."""

import struct
import zipfile
from dataclasses import dataclass

import numpy as np

STORAGES = {"float32": "FloatStorage", "float16": "HalfStorage", "int64": "LongStorage"}
OLD_MARK = b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little") + b"."


@dataclass
class Call:
    module: str
    name: str
    arguments: tuple


@dataclass
class Strided:
    """A tensor within a flat array."""

    storage: np.ndarray
    first: int
    shape: tuple
    strides: tuple


def with_last_axis_outermost(array):
    turned = np.moveaxis(np.ascontiguousarray(np.moveaxis(array, -1, 0)), 0, -1)
    flat = np.concatenate([np.zeros(3, array.dtype), np.moveaxis(turned, -1, 0).ravel()])
    return Strided(flat, 3, array.shape, tuple(step // array.itemsize for step in turned.strides))


def opcodes(value, storages, old):
    def of(*items):
        return b"".join(opcodes(item, storages, old) for item in items)

    if isinstance(value, np.ndarray):
        value = Strided(
            value.ravel(), 0, value.shape, tuple(step // value.itemsize for step in value.strides)
        )
    match value:
        case None:
            return b"N"
        case bool():
            return b"\x88" if value else b"\x89"
        case int():
            return b"\x8a\x08" + struct.pack("<q", value)
        case str():
            return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
        case tuple():
            return b"(" + of(*value) + b"t"
        case list():
            return b"](" + of(*value) + b"e"
        case dict():
            return b"}(" + of(*(part for member in value.items() for part in member)) + b"u"
        case Call(module, name, arguments):
            return f"c{module}\n{name}\n".encode() + of(arguments) + b"R"
    storages.append(value.storage)
    kind = f"ctorch\n{STORAGES[value.storage.dtype.name]}\n".encode()
    storage = (
        b"("
        + of("storage")
        + kind
        + of(str(len(storages) - 1), "cpu", value.storage.size)
        + b"N" * old
        + b"tQ"
    )
    rest = of(value.first, value.shape, value.strides, False, Call("collections", "OrderedDict", ()))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + rest + b"tR"


def save(value, file, form="stored"):
    """`form` is stored, deflated or old."""
    storages = []

    def pickled(item):
        return b"\x80\x02" + opcodes(item, storages, form == "old") + b"."

    if form == "old":
        start = OLD_MARK + pickled(1001) + pickled({}) + pickled(value)
        data = b"".join(struct.pack("<q", storage.size) + storage.tobytes() for storage in storages)
        file.write_bytes(start + pickled([str(key) for key in range(len(storages))]) + data)
        return file
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED if form == "deflated" else zipfile.ZIP_STORED
    ) as archive:
        archive.writestr("archive/data.pkl", value if isinstance(value, bytes) else pickled(value))
        archive.writestr("archive/version", "3\n")
        for key, storage in enumerate(storages):
            archive.writestr(f"archive/data/{key}", storage.tobytes())
    return file
