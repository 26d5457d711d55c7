"""Safetensors files by hand, since NumPy has no BF16 and the tests also need files that are wrong."""

import json
import struct
from typing import NamedTuple

import numpy as np


class Tensor(NamedTuple):
    dtype: str
    shape: list
    data: bytes


def as_tensor(values, dtype="BF16"):
    values = np.asarray(values, dtype="<f4")
    stored = {
        "BF16": lambda: (values.view("<u4") >> 16).astype("<u2"),
        "F16": lambda: values.astype("<f2"),
        "F32": lambda: values,
    }[dtype]()
    return Tensor(dtype, list(values.shape), stored.tobytes())


def write_tensors(path, tensors, align=8):
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": [offset, offset + len(tensor.data)],
        }
        offset += len(tensor.data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % align)
    path.write_bytes(
        struct.pack("<Q", len(text)) + text + b"".join(tensor.data for tensor in tensors.values())
    )


def write_shards(folder, tensors, count):
    names = list(tensors)
    places = {}
    for shard in range(count):
        file = f"model-{shard + 1:05}-of-{count:05}.safetensors"
        write_tensors(folder / file, {name: tensors[name] for name in names[shard::count]})
        places |= dict.fromkeys(names[shard::count], file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
