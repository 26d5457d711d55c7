"""The reader accepts and refuses the same files as the safetensors library, and finds the same bytes."""

import hashlib
import json
import random
import struct

import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file

TYPES_BY_BITS = {
    4: "F4",
    6: "F6_E2M3 F6_E3M2",
    8: "BOOL U8 I8 F8_E5M2 F8_E4M3 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
    16: "I16 U16 F16 BF16",
    32: "I32 U32 F32",
    64: "C64 F64 I64 U64",
}


def entry(begin=0, end=4, shape=None, dtype="U8"):
    shape = [end - begin] if shape is None else shape
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [begin, end]})


def framed(header, data_bytes=4):
    header = header.encode() if isinstance(header, str) else header
    return struct.pack("<Q", len(header)) + header + random.Random(data_bytes).randbytes(data_bytes)


def tensors(*entries, data_bytes=4, names="abc"):
    members = (f'"{name}": {value}' for name, value in zip(names, entries, strict=False))
    return framed("{" + ", ".join(members) + "}", data_bytes)


def with_metadata(*values):
    return tensors(*values, entry(), names=["__metadata__"] * len(values) + ["a"])


ONE = '{"a": ' + entry() + "}"
ACCEPTED = {
    "no tensors": framed("{}", 0),
    "padding on both sides": framed(" \n" + ONE + "\t\r\n   "),
    "length that starts like a pickle": framed(ONE.ljust(0x010280)),
    "unaligned": tensors(entry(0, 1), entry(1, 9, [2], "F32"), data_bytes=9),
    "out of order": tensors(entry(2, 4), entry(0, 2)),
    "scalar": tensors(entry(shape=[], dtype="F32")),
    "empty tensors": tensors(entry(), entry(0, 0, [3, 0]), entry(4, 4)),
    "empty and huge": tensors(entry(0, 0, [0, 2**62, 2**62]), data_bytes=0),
    "metadata": with_metadata('{"k": "v", "k": "w"}'),
    "null metadata": with_metadata("null"),
    "unknown field": tensors('{"x": [{}], ' + entry()[1:]),
    "odd names": tensors(entry(0, 1), entry(1, 2), entry(2, 4), names=["", "\\u0000/é", "\\ud83d\\ude00"]),
    "repeated name": tensors(entry(9, 2, [1]), entry(), names="aa"),
    "entry as a list": tensors('["U8", [4], [0, 4]]'),
    "type as an object": tensors(entry(dtype={"U8": None})),
} | {
    name: tensors(entry(0, 3 * bits, [3, 8], name), data_bytes=3 * bits)
    for bits, names in TYPES_BY_BITS.items()
    for name in names.split()
}
REFUSED = {
    "no bytes": b"",
    "no header": framed("", 0),
    "huge header": struct.pack("<Q", 2**64 - 1) + b"{}",
    "zero padding": framed(ONE + "\0"),
    "byte-order mark": framed("\ufeff" + ONE),
    "list": framed("[]", 0),
    "text after the header": framed(ONE + "x"),
    "invalid UTF-8": framed(ONE.encode().replace(b'"a"', b'"\xff"')),
    "lone surrogate": tensors(entry(), names=["\\ud800"]),
    "deep nesting": tensors('{"x": ' + "[" * 500 + "]" * 500 + ", " + entry()[1:]),
    "short data": framed(ONE, 3),
    "trailing bytes": framed(ONE, 5),
    "hole at the start": tensors(entry(1, 4)),
    "hole": tensors(entry(0, 1), entry(2, 4)),
    "overlap": tensors(entry(0, 3), entry(2, 4)),
    "shared bytes": tensors(entry(), entry()),
    "empty inside another": tensors(entry(), entry(2, 2)),
    "backwards": tensors(entry(), entry(4, 0, [4])),
    "wrong size": tensors(entry(shape=[2])),
    "repeated name leaves a hole": tensors(entry(0, 2), entry(2, 4), names="aa"),
    "repeated name hides a bad entry": tensors("3", entry(), names="aa"),
    "repeated field": tensors('{"dtype": "U8", ' + entry()[1:]),
    "missing field": tensors('{"dtype": "U8", "shape": [4]}'),
    "three offsets": tensors(entry().replace("0, 4", "0, 4, 4")),
    "negative extent": tensors(entry(shape=[-2, -2])),
    "real extent": tensors(entry(shape=[4.0])),
    "elements overflow": tensors(entry(0, 0, [2**32, 2**32, 0]), data_bytes=0),
    "bits overflow": tensors(entry(0, 0, [2**59], "F32"), data_bytes=0),
    "offset overflows": tensors(entry(0, 2**64 + 4, [4])),
    "half a byte": tensors(entry(0, 1, [1], "F4"), data_bytes=1),
    "unknown type": tensors(entry(dtype="u8")),
    "number in metadata": with_metadata('{"k": 1}'),
    "list as metadata": with_metadata("[]"),
    "metadata twice": with_metadata("null", "{}"),
}


def reference(content):
    try:
        found = safetensors.deserialize(content)
    except safetensors.SafetensorError:
        return None
    return {
        name: {"dtype": t["dtype"], "shape": t["shape"], "sha256": hashlib.sha256(t["data"]).hexdigest()}
        for name, t in found
    }


@pytest.fixture
def compare(read_weights, tmp_path):
    """Asserts agreement on each file, and gives the names of those accepted."""

    def run(cases):
        paths = [tmp_path / f"{number}.safetensors" for number in range(len(cases))]
        for path, content in zip(paths, cases.values(), strict=True):
            path.write_bytes(content)
        results = dict(zip(cases, read_weights(*paths), strict=True))
        for path, (name, result) in zip(paths, results.items(), strict=True):
            assert result.get("tensors") == reference(cases[name]), (name, result)
            assert "tensors" in result or (str(path) in result["error"] and "\n" not in result["error"])
        return [name for name, result in results.items() if "tensors" in result]

    return run


def test_valid_files_are_accepted(compare):
    assert compare(ACCEPTED) == list(ACCEPTED)


def test_invalid_files_are_refused(compare):
    assert compare(REFUSED) == []


def test_every_truncation_is_refused(compare):
    whole = ACCEPTED["unaligned"]
    assert compare({size: whole[:size] for size in range(len(whole))}) == []


def test_changed_bytes_get_the_same_verdict(compare):
    whole, rng, cases = ACCEPTED["unaligned"], random.Random(1), {}
    for _ in range(1500):
        place, byte = rng.randrange(len(whole)), rng.choice(b'0123489 ,:"[]{}.e\\\0\xff')
        cases[place, byte] = whole[:place] + bytes([byte]) + whole[place + 1 :]
    assert 0 < len(compare(cases)) < len(cases)


def test_many_tensors(compare):
    count = 30_000
    entries = [entry(i, i + 1) for i in reversed(range(count))]
    assert compare({"many": tensors(*entries, data_bytes=count, names=range(count))}) == ["many"]


def test_file_from_the_reference_writer(read_weights, tmp_path):
    path = tmp_path / "model.safetensors"
    arrays = {"w": np.arange(17 * 65, dtype=np.float16).reshape(17, 65), "step": np.array(7)}
    save_file(arrays, path, metadata={"format": "pt", "é": ""})
    expected = {"tensors": reference(path.read_bytes()), "metadata": {"format": "pt", "é": ""}}
    assert read_weights(path, tmp_path) == [expected, expected]
