"""A reader that follows docs/file-format.md and shares nothing with Zubda's own."""

import io
import json
import struct
import tempfile

import gguf
import numpy as np
import xxhash
from safetensors import safe_open

PIECE = 1 << 20
PAIRED_ROWS = np.arange(32) // 2 + np.arange(32) % 2 * 16
POSITIONS = np.arange(32)
ROW_AT_POSITION = PAIRED_ROWS[POSITIONS % 8 + POSITIONS // 16 * 8 + POSITIONS % 16 // 8 * 16]
# For each column of a group, the (array, bit) that give bits 0, 1 and 7 of the high byte.
CODE_BITS = [
    *[[(array, 0), (array, 1), (array, 7)] for array in range(3)],
    *[[(array, 2), (array, 3), (array, 4)] for array in range(3)],
    [(0, 5), (0, 6), (2, 5)],
    [(1, 5), (1, 6), (2, 6)],
]
LEVELS = {
    3: np.array([-64, -39, -22, -9, 4, 17, 31, 51]),
    4: np.array([-64, -48, -37, -29, -22, -16, -10, -4, 2, 8, 14, 20, 27, 35, 45, 58]),
    5: np.concatenate(
        [
            [-64, -54, -47, -42, -37, -32, -28, -25, -22, -18, -15, -12, -9, -6, -4, -1],
            [2, 5, 8, 11, 13, 16, 19, 22, 25, 29, 32, 37, 41, 46, 53, 60],
        ]
    ),
    6: 2 * np.arange(64) - 64,
    8: np.arange(256).astype("u1").view("i1"),
}
TRELLIS_LEVELS = {
    2: np.array([-63, -36, -21, -8, 4, 16, 30, 52]),
    3: np.array([-63, -44, -33, -25, -19, -14, -8, -4, 1, 6, 11, 16, 22, 29, 38, 51]),
    4: np.concatenate(
        [
            [-62, -51, -43, -36, -31, -27, -24, -21, -18, -15, -13, -11, -8, -6, -4, -2],
            [0, 2, 4, 6, 8, 10, 12, 15, 17, 20, 22, 26, 29, 34, 39, 47],
        ]
    ),
}
ROTATION = np.array(
    [[(-1) ** ((j & k).bit_count() + (0x9E3779B97F4A7C15 >> j & 1)) for j in range(64)] for k in range(64)]
)
# Where a block's fields of fewer than four bytes begin, and their widths. Any other type has (0, [2]).
SHORT_FIELDS = dict.fromkeys([3, 7, 12, 13, 23], (0, [2, 2])) | dict.fromkeys(
    [29, 40, 128, 130, 131], (0, [])
)
SHORT_FIELDS |= {10: (80, [2, 2]), 11: (108, [2]), 14: (208, [2]), 34: (52, [2]), 35: (64, [2])}
SHORT_FIELDS |= {39: (0, [1]), 129: (0, [2, 2, 2])}
BLOCK_SIZES = gguf.GGML_QUANT_SIZES | {128: (128, 68), 129: (64, 38), 130: (128, 132), 131: (32, 36)}
FP8, NVFP4 = 63, 64 + 40


def take(stream, dtype, count=1):
    return np.frombuffer(stream.read(count * np.dtype(dtype).itemsize), dtype).astype(np.int64)


def exact_panel(stream, columns):
    base, tiles = take(stream, "<u2")[0], []
    for first in range(0, columns, 64):
        escapes = take(stream, "<u2", take(stream, "<u2")[0])
        high, low = [], []
        for _ in range(first, min(first + 64, columns), 8):
            codes = take(stream, "u1", 96).reshape(3, 32)
            for sources in CODE_BITS:
                bits = [codes[array] >> bit & 1 for array, bit in sources]
                high.append(bits[0] | bits[1] << 1 | bits[2] << 7)
            low.append(take(stream, "u1", 256))
        high = np.concatenate(high)
        high[escapes >> 5] ^= escapes << 2 & 0xFF
        tiles.append((high << 8 | np.concatenate(low)) + base)
    return np.concatenate(tiles).reshape(-1, 32)[:columns, np.argsort(ROW_AT_POSITION)].T.astype("<u2")


def trellis_levels(codes, bits):
    """[32 rows, 64 columns]"""
    steps = codes.reshape(32, 16, 4).swapaxes(1, 2).reshape(32, 64)
    low = np.pad(steps & 1, ((0, 0), (3, 0)))
    indices = 2 * (steps ^ low[:, 2:-1] ^ low[:, :-3]) + low[:, 1:-2]
    return TRELLIS_LEVELS[bits][indices].reshape(32, 4, 16).swapaxes(1, 2).reshape(32, 64)


def quantized_panel(stream, columns, bits, trellis):
    """In F32, before any input scales."""
    row_scales, groups = np.frombuffer(stream.read(128), "<f4"), []
    low = {2: 2, 3: 2, 8: 8}.get(bits, 4)
    for _ in range(0, columns, 64):
        scale, codes = take(stream, "u1", 32), 0
        for width, first_bit in ((low, 0), (bits - low, low))[: 1 + (bits > low)]:
            shared = take(stream, "u1", 256 * width).reshape(-1, 1, 32, 4)
            quads = shared >> np.arange(0, 8, width).reshape(1, -1, 1, 1) & (1 << width) - 1
            codes |= (
                quads.swapaxes(0, int(trellis)).reshape(16, 32, 4).transpose(1, 0, 2).reshape(32, 64)
                << first_bit
            )
        scales = (1 - 2 * (scale >> 7)) * (1 + (scale & 15) / 16) * 2.0 ** ((scale >> 4 & 7) - 7)
        levels = trellis_levels(codes, bits) if trellis else LEVELS[bits][codes]
        groups.append((row_scales * scales)[:, None] * levels @ ROTATION)
    return np.concatenate(groups, axis=1)[:, :columns].astype("<f4")


def block_panel(stream, columns, number):
    """[32 rows, blocks, bytes]"""
    (elements, size), (at, short) = BLOCK_SIZES[number], SHORT_FIELDS.get(number, (0, [2]))
    widths = [4] * (at // 4) + short + [4] * ((size - at - sum(short)) // 4)
    blocks = take(stream, "u1", 32 * size * columns // elements).reshape(-1, 32 * size)
    fields = np.split(blocks, 32 * np.cumsum(widths)[:-1], axis=1)
    return np.concatenate([f.reshape(len(blocks), 32, -1) for f in fields], 2).swapaxes(0, 1).astype("u1")


def code_panel(stream, columns, form):
    """The bytes or nibbles, without their scales."""
    if form == FP8:
        blocks = take(stream, "u1", 32 * 132 * -(-columns // 128)).reshape(-1, 132, 32)
        return blocks[:, 4:].reshape(-1, 32)[:columns, np.argsort(PAIRED_ROWS)].T.astype("u1")
    blocks, (elements, size) = block_panel(stream, columns, form - 64), BLOCK_SIZES[form - 64]
    if size > elements:
        return blocks[..., -elements:].reshape(32, -1)
    spans = blocks[..., -elements // 2 :].reshape(32, -1, 8 if form == NVFP4 else 16)
    return np.concatenate([spans & 15, spans >> 4], 2).reshape(32, -1)


def pack_codes(stored, order, columns, bits, packing, flip):
    codes = np.zeros((len(stored), columns), "u1")
    twice = np.count_nonzero(order < columns) == 2 * columns
    for half, places in enumerate(np.split(np.arange(len(order)), 1 + twice)):
        used = places[order[places] < columns]
        codes[:, order[used]] |= stored[:, used] << 4 * half
    if packing == 2:
        codes = codes.T.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]]
    packed = np.ascontiguousarray((codes[:, ::2] | codes[:, 1::2] << 4 if bits == 4 else codes) ^ flip)
    return (packed.view("<u4").T if packing == 1 else packed).tobytes()


def safetensors_tensors(header):
    entries = json.loads(header[8 : 8 + struct.unpack_from("<Q", header)[0]])
    return entries.pop("__metadata__", {}), entries


def gguf_tensors(header, size):
    with tempfile.NamedTemporaryFile() as file:
        file.write(header)
        file.truncate(size)
        tensors = gguf.GGUFReader(file.name).tensors
    entries = {}
    for t in tensors:
        begin = t.data_offset - len(header)
        entries[t.name] = {"dtype": t.tensor_type.name, "data_offsets": [begin, begin + t.n_bytes]}
    return {}, entries


def decode_run(stored, rows, columns, joined=False):
    panels = []
    for entry in take(io.BytesIO(stored), "<u4", -(-rows // 32)):
        stream, form = io.BytesIO(stored[(entry >> 8) * 64 :]), entry & 0xFF
        if form >= FP8:
            panels.append(
                code_panel(stream, columns, form) if joined else block_panel(stream, columns, form - 64)
            )
            continue
        if form == 3:
            panels.append(exact_panel(stream, columns))
            continue
        if form > 3:
            panels.append(quantized_panel(stream, columns, [*LEVELS, *TRELLIS_LEVELS][form - 4], form > 8))
            continue
        dtype = "<u4" if form == 2 else "<u2"
        values = take(stream, dtype, 32 * columns).reshape(columns, 32).T.astype(dtype)
        panels.append(values[np.argsort(PAIRED_ROWS)] if form == 0 else values)
    return np.concatenate(panels)[:rows].tobytes()


def rans_plane(stream, count):
    first, last = stream.read(2)
    slots = []
    for symbol in range(first, last + 1):
        frequency = stream.read(1)[0]
        if frequency >= 128:
            frequency = frequency & 127 | stream.read(1)[0] << 7
        slots += [(symbol, frequency, len(slots))] * frequency
    length = take(stream, "<u4")[0]
    states, words = take(stream, "<u4", 32).tolist(), iter(take(stream, "<u2", (length - 128) // 2).tolist())
    values = []
    for i in range(count):
        quotient, slot = divmod(states[i % 32], 4096)
        symbol, frequency, start = slots[slot]
        state = frequency * quotient + slot - start
        states[i % 32] = state << 16 | next(words) if state < 1 << 16 else state
        values.append(symbol)
    assert len(slots) == 4096 and states == [1 << 16] * 32 and next(words, None) is None
    return np.array(values)


def plane(stream, count, bits):
    mode = stream.read(1)[0]
    if mode == 0:
        return np.full(count, stream.read(1)[0])
    if mode == 2:
        return rans_plane(stream, count)
    if bits != 7:
        return take(stream, "u1", count)
    folded = take(stream, "u1", count // 8 * 7).reshape(7, -1)
    eighth = sum((folded[k] >> 7) << k for k in range(7))
    return np.concatenate([folded.ravel() & 127, eighth, take(stream, "u1", count % 8)])


def decode_piece(stored, dtype, length):
    stream = io.BytesIO(stored)
    shift = stream.read(1)[0]
    if dtype.startswith("F8_"):
        return plane(stream, length, 8).astype("u1").tobytes()
    if dtype == "F16":
        p = [plane(stream, length // 2, 8) for _ in range(2)]
        return (p[0] << 7 | p[1] & 127 | (p[1] & 128) << 8).astype("<u2").tobytes()
    width = 2 if dtype == "BF16" else 4
    p = [plane(stream, length // width, bits) for bits in (8, 7, 1, 8, 8)[: width + 1]]
    v = (p[0] << 6 | p[1] & 63 | (p[1] & 64) << 9 | p[2] << 14) + (shift << 7) & 0xFFFF
    return (v if width == 2 else v << 16 | p[3] << 8 | p[4]).astype(f"<u{width}").tobytes()


class PackedReader:
    def __init__(self, path):
        self.bytes = path.read_bytes()
        with safe_open(path, "np") as file:
            self.metadata = file.metadata()
            tail = [file.get_tensor(f"zubda.{name}") for name in ("chunks", "layouts", "files")]
        assert {"1": 4, "2": 10}[self.metadata["zubda.version"]] == tail[1].shape[1]
        assert self.metadata["zubda.checksum"] == xxhash.xxh3_64_hexdigest(
            b"".join(t.tobytes() for t in tail)
        )
        self.places = tail[0].tolist()
        self.chunks, self.layouts = iter(self.places), iter(tail[1].tolist())
        self.records = json.loads(tail[2].tobytes())
        self.runs = []  # (tensor, offset, length)
        self.tensors = {}  # name: (its header entry, its bytes, which for a quantized matrix are F32)
        self.files = {r["name"]: self.read_file(r) for r in self.records if r["role"] != "copied"}

    def next_chunk(self):
        offset, length, checksum = next(self.chunks)
        stored = self.bytes[offset : offset + length]
        assert xxhash.xxh3_64_intdigest(stored) == checksum
        return offset, stored

    def read_pieces(self, total, dtype=None):
        out = b""
        for at in range(0, total, PIECE):
            stored, length = self.next_chunk()[1], min(PIECE, total - at)
            out += stored if len(stored) == length else decode_piece(stored, dtype, length)
        return out

    def read_file(self, record):
        if record["role"] == "embedded":
            return self.read_pieces(record["bytes"])
        out = self.read_pieces(record["header_bytes"])
        data = len(out)
        is_gguf = record["role"] == "gguf"
        self.input_scales, header = (
            gguf_tensors(out, record["bytes"]) if is_gguf else safetensors_tensors(out)
        )
        for name, tensor in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            begin, end = tensor["data_offsets"]
            out += self.read_pieces(data + begin - len(out))
            self.tensors[name] = tensor, self.read_tensor(name, tensor["dtype"], end - begin)
            out += self.tensors[name][1]
        return out + self.read_pieces(record["bytes"] - len(out))

    def read_tensor(self, name, dtype, length):
        layout = [*next(self.layouts), *[0] * 6]
        blocks, rows, columns, panels_per_run, joined, bits, packing, flip, ordered = layout[:9]
        order, out = np.frombuffer(self.next_chunk()[1], "<u4") if ordered else np.arange(columns), b""
        for _ in range(blocks):
            block = b""
            for row in range(0, rows, 32 * panels_per_run or 1):
                offset, stored = self.next_chunk()
                self.runs.append((name, offset, len(stored)))
                block += decode_run(stored, min(32 * panels_per_run, rows - row), columns, joined)
            if joined:
                codes = np.frombuffer(block, "u1").reshape(rows, columns)
                block = pack_codes(codes, order, 8 * length // blocks // rows // bits, bits, packing, flip)
            out += block + self.read_pieces(length // blocks - len(block), dtype)
        return out
