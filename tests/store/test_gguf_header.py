"""GGUF's header, against the gguf package's reader and against damage."""

import json
import struct
import subprocess

import gguf
import gguf_headers
import pytest
from gguf import GGUFValueType as Value

TENSORS = {
    "a": ("F32", (3,)),
    "b": ("Q8_0", (2, 32)),
    "c": ("Q4_K", (2, 3, 256)),
    "d": ("BF16", (1, 2, 3, 5)),
}
NUMBERS = {
    Value.UINT8: 255,
    Value.INT8: -128,
    Value.UINT16: 65535,
    Value.INT16: -32768,
    Value.UINT32: 2**32 - 1,
    Value.INT32: -(2**31),
    Value.UINT64: 2**50,
    Value.INT64: -(2**50),
    Value.FLOAT32: 0.1,
    Value.FLOAT64: 0.1,
    Value.BOOL: True,
    Value.STRING: "caf\u00e9",
}
HUGE = 2**64 - 1


@pytest.fixture
def read_headers(driver):
    def read(*paths):
        lines = subprocess.run([driver, "header", *paths], capture_output=True, check=True).stdout
        return [json.loads(line) for line in lines.splitlines()]

    return read


@pytest.mark.parametrize(("version", "alignment"), [(3, None), (2, 8), (3, 4096)])
def test_every_value_and_tensor_is_as_the_reference_reads_it(read_headers, tmp_path, version, alignment):
    fields = {f"one.{kind.name}": (value, kind) for kind, value in NUMBERS.items()}
    fields |= {f"many.{kind.name}": ([value] * 3, Value.ARRAY, kind) for kind, value in NUMBERS.items()}
    path = gguf_headers.write(tmp_path / "blob", fields | {"general.alignment": alignment}, TENSORS)
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    [ours], theirs = read_headers(path), gguf.GGUFReader(path)
    assert ours["fields"] == {
        key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")
    }
    assert ours["tensors"] == {
        t.name: [t.tensor_type.name, t.shape.tolist()[::-1], t.data_offset, t.n_bytes] for t in theirs.tensors
    }


def test_a_file_cut_anywhere_is_refused(read_headers, tmp_path):
    tensors = {"a": ("F32", (8,)), "b": ("F16", (16,))}
    whole = gguf_headers.write(tmp_path / "whole", gguf_headers.SMALL_BPE, tensors).read_bytes()
    cuts = [tmp_path / str(size) for size in range(len(whole))]
    for size, path in enumerate(cuts):
        path.write_bytes(whole[:size])
    for path, answer in zip(cuts, read_headers(*cuts), strict=True):
        assert answer["error"].startswith(f"{path} is damaged or incomplete")


def text(value):
    return struct.pack("<Q", len(value)) + value


def field(kind, value, key=b"key"):
    return text(key) + struct.pack("<I", kind) + value


def array(kind, count):
    return field(Value.ARRAY, struct.pack("<IQ", kind, count))


def tensor(shape=(32,), kind=0, offset=0, name=b"t"):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def header(fields=(), tensors=(), version=3, counts=None):
    start = struct.pack("<4sIQQ", b"GGUF", version, *(counts or (len(tensors), len(fields))))
    return start + b"".join([*fields, *tensors])


def aligned(to):
    return field(Value.UINT32, struct.pack("<I", to), b"general.alignment")


DAMAGE = {
    "not a GGUF file": b"tjgg\3\0\0\0",
    "version 1": header(version=1),
    "version 4": header(version=4),
    "big-endian": struct.pack(">4sIQQ", b"GGUF", 3, 0, 0),
    f"{HUGE} tensors": header(counts=(HUGE, 0)),
    f"{HUGE} metadata fields": header(counts=(0, HUGE)),
    "no name": header(counts=(60_000, 0)),
    f"{HUGE} bytes in a name": header([struct.pack("<Q", HUGE)]),
    "runs past the end": header([field(Value.STRING, struct.pack("<Q", HUGE))]),
    "limit of 134217728 bytes": header([field(Value.STRING, struct.pack("<Q", 2**29))]),
    f"{2**61} items": header([array(Value.UINT64, 2**61)]),
    "unknown type 13": header([field(13, b"")]),
    "unknown type 14": header([array(14, 1)]),
    "list of lists": header([array(Value.ARRAY, 1)]),
    "'key' twice": header([field(Value.UINT8, b"1")] * 2),
    "general.alignment must be a whole number": header([aligned(0)]),
    "multiple of 8": header([aligned(12)]),
    "5 dimensions": header(tensors=[tensor((1,) * 5)]),
    "'t' overflows": header(tensors=[tensor((2**32, 2**32))]),
    "'u' overflows": header(tensors=[tensor((0, 2**40, 2**40), name=b"u")]),
    "GGUF type 200": header(tensors=[tensor(kind=200)]),
    "Q4_0_4_4, which was removed": header(tensors=[tensor(kind=31)]),
    "whole blocks of Q4_K": header(tensors=[tensor((32, 8), kind=12)]),
    "'t' lies beyond": header(tensors=[tensor(offset=HUGE - 31)]),
    "'u' lies beyond": header(tensors=[tensor((2**28,), name=b"u")]),
    "not aligned": header(tensors=[tensor(offset=2)]),
    "overlaps": header(tensors=[tensor(), tensor(offset=32, name=b"u")]),
    "'t' twice": header(tensors=[tensor(), tensor(offset=128)]),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damage_gets_one_line_before_much_is_read(read_headers, tmp_path, words):
    path = tmp_path / "model.gguf"
    with path.open("wb") as file:
        file.write(DAMAGE[words])
        file.truncate(2**30)
    [answer] = read_headers(path)
    assert words in answer["error"] and str(path) in answer["error"] and "\n" not in answer["error"]
    assert answer["bytes_read"] < 2**20
