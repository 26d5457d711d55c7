"""Seeded tensors of every kind that packing treats differently."""

import hashlib

import numpy as np
from tensor_files import Tensor, as_tensor

FORMS = {"panels": [], "archive": ["--archive"]}


def normal(shape, dtype="BF16", seed=0):
    return as_tensor(np.random.RandomState(seed).standard_normal(shape) * 0.05, dtype)


def random_bits(shape, dtype, width, seed=0):
    return Tensor(dtype, shape, np.random.RandomState(seed).bytes(int(np.prod(shape)) * width))


def mixed():
    bf16_values = (np.frombuffer(normal([40, 50], seed=5).data, "<u2").astype("<u4") << 16).tobytes()
    fp8 = np.random.RandomState(6).binomial(20, 0.5, 1500).astype("u1").tobytes()
    return {
        "flags": Tensor("BOOL", [3], b"\1\0\1"),  # Leaves every later tensor unaligned.
        "matrix": normal([32, 261]),
        "experts": normal([2, 32, 256], seed=1),
        "half": normal([32, 256], "F16", seed=2),
        "single": normal([32, 128], "F32", seed=3),
        "noise": random_bits([32, 256], "BF16", 2),
        "odd": normal([17, 65], seed=4),
        "widened": Tensor("F32", [40, 50], bf16_values),
        "fp8": Tensor("F8_E4M3", [1500], fp8),
        "steps": Tensor("I64", [5], np.arange(5, dtype="<i8").tobytes()),
        "scalar": as_tensor(1.5),
        "empty": Tensor("BF16", [0, 7], b""),
        "ones": as_tensor(np.ones(300)),
    }


def hashes_below(folder):
    def hash_of(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {str(path.relative_to(folder)): hash_of(path) for path in folder.rglob("*") if path.is_file()}
