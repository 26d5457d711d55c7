"""Tiny quantized checkpoints, whose codes are seeded random bytes in the shapes that their publishers use."""

import hashlib
import io
import math
import subprocess
import zlib
from dataclasses import dataclass, field

import numpy as np
import tiny_models as tiny
from tensor_files import Tensor, as_tensor

# A tiny model's widths and what they become, and its config's changes.
FAMILIES = {
    "llama": ({72: 384, 24: 128, 100: 256}, {"hidden_size": 384, "intermediate_size": 256}),
    "llama ragged": ({72: 192, 24: 64, 100: 352}, {"hidden_size": 192, "intermediate_size": 352}),
    "llama tiny": ({}, {}),
    # Its MLP's matrices have several runs.
    "llama wide": (
        {72: 384, 24: 128, 100: 11520},
        {"hidden_size": 384, "intermediate_size": 11520},
    ),
    "qwen2": ({72: 192, 24: 64, 100: 128}, {"hidden_size": 192, "intermediate_size": 128}),
    # Its fused parts do not begin with a panel, or with a word of AWQ.
    "phi3-long": (
        {96: 192, 160: 320, 256: 200, 128: 100},
        {"hidden_size": 192, "intermediate_size": 100, "partial_rotary_factor": 0.2},
    ),
    "qwen3-moe": (
        {72: 192, 24: 64, 12: 32, 36: 64, 100: 128},
        {"hidden_size": 192, "moe_intermediate_size": 64, "intermediate_size": 128},
    ),
    "granite-moe": ({72: 192, 24: 64}, {"hidden_size": 192}),
    "deepseek-v3": (
        {72: 320, 40: 256, 48: 264, 100: 200},
        {"hidden_size": 320, "kv_lora_rank": 256, "intermediate_size": 200},
    ),
}


@dataclass(frozen=True)
class Scheme:
    method: str
    codes: str  # fp8, fp4, int8, or packed in words
    family: str
    types: str  # What must hold its matrices.
    tile: tuple = (1, 128)  # 0 stands for all rows or columns.
    bits: int = 4
    scales: str = "BF16"
    symmetric: bool = True
    ordered: bool = False
    settings: dict = field(default_factory=dict)
    head: bool = False  # Whether the embedding and the head are quantized.


CT, V2 = "compressed-tensors", {"checkpoint_format": "gptq_v2"}
SCHEMES = {
    "fp8-blocks": Scheme("fp8", "fp8", "llama", "FP8", (128, 128), 8, "F32"),
    "fp8-deepseek": Scheme("fp8", "fp8", "deepseek-v3", "F32 FP8", (128, 128), 8, "F32"),
    "fp8-stacked": Scheme("fp8", "fp8", "granite-moe", "FP8", (32, 128), 8),
    "fp8-wide": Scheme("fp8", "fp8", "llama wide", "FP8", (128, 128), 8, "F32"),
    "ct-fp8-tensor": Scheme(CT, "fp8", "phi3-long", "FP8", (0, 0), 8),
    "ct-fp8-channel": Scheme(CT, "fp8", "llama tiny", "FP8", (1, 0), 8, head=True),
    "modelopt-fp8": Scheme(
        "modelopt", "fp8", "qwen2", "FP8", (0, 0), 8, "F32", settings={"quant_algo": "FP8"}
    ),
    "modelopt-fp8-blocks": Scheme(
        "modelopt", "fp8", "llama", "FP8", (128, 128), 8, "F32", settings={"quant_algo": "FP8_PB_WO"}
    ),
    "gptq": Scheme("gptq", "packed", "llama", "INT4_G128", scales="F16"),
    "gptq-ordered": Scheme(
        "gptq", "packed", "llama ragged", "INT4_G128 INT4_G32", scales="F16", symmetric=False, ordered=True
    ),
    "gptq-v2-experts": Scheme("gptq", "packed", "qwen3-moe", "INT4_G32", (1, 32), 4, "F16", False, True, V2),
    "gptq-8": Scheme("gptq", "packed", "qwen2", "INT8_G128 INT8_G32", (1, 0), 8, "F16"),
    "gptq-8-zero-points": Scheme("gptq", "packed", "llama", "INT4_G128", (1, 128), 8, "F16", False, True),
    "gptq-wide": Scheme(
        "gptq", "packed", "llama wide", "INT4_G128", scales="F16", symmetric=False, ordered=True
    ),
    "awq": Scheme("awq", "packed", "qwen2", "INT4_G32", (1, 64), 4, "F16", False),
    "awq-fused": Scheme("awq", "packed", "phi3-long", "INT4_G128 INT4_G32", (1, 0), 4, "F16", False),
    "awq-wide": Scheme("awq", "packed", "llama wide", "INT4_G128", scales="F16", symmetric=False),
    "ct-int4": Scheme(CT, "packed", "llama", "INT4_G32", (1, 32)),
    "ct-int4-ordered": Scheme(CT, "packed", "llama", "INT4_G128", symmetric=False, ordered=True, head=True),
    "ct-int4-fused": Scheme(CT, "packed", "phi3-long", "INT4_G128 INT4_G32", (1, 0), symmetric=False),
    "ct-int4-f32-scales": Scheme(CT, "packed", "qwen2", "INT8_G32", (1, 64), 4, "F32", False),
    "ct-int4-deepseek": Scheme(CT, "packed", "deepseek-v3", "F32 INT4_G128 INT4_G32", (1, 0)),
    "ct-int8": Scheme(CT, "int8", "llama", "INT8_G128", (1, 0), 8, "F32"),
    "ct-int8-zero-points": Scheme(CT, "int8", "qwen2", "INT4_G32", (1, 32), 8, symmetric=False),
    "ct-int8-widened": Scheme(CT, "packed", "qwen2", "F32", (1, 32), 8, "F32", False),
    "ct-nvfp4": Scheme(CT, "fp4", "llama ragged", "NVFP4", (1, 16), scales="F8_E4M3", head=True),
    "modelopt-nvfp4": Scheme(
        "modelopt", "fp4", "qwen2", "NVFP4", (1, 16), scales="F8_E4M3", settings={"quant_algo": "NVFP4"}
    ),
    "ct-mxfp4": Scheme(CT, "fp4", "llama", "MXFP4", (1, 32), scales="U8"),
    "mxfp4-stacked": Scheme("mxfp4", "fp4", "granite-moe", "MXFP4", (1, 32), scales="U8"),
}


def weight_settings(scheme):
    """As compressed-tensors has them."""
    rows, columns = scheme.tile
    settings = {"num_bits": scheme.bits, "symmetric": scheme.symmetric}
    settings["type"] = "float" if scheme.codes.startswith("fp") else "int"
    if columns == 0:
        return settings | {"strategy": "channel" if rows else "tensor"}
    if rows > 1:
        return settings | {"strategy": "block", "block_structure": [rows, columns]}
    return settings | {"strategy": "tensor_group" if columns == 16 else "group", "group_size": columns}


def quantization_config(scheme):
    config = {"quant_method": scheme.method}
    if scheme.method == "fp8":
        config |= {"activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": scheme.tile}
    elif scheme.method == "gptq":
        config |= {
            "bits": scheme.bits,
            "group_size": scheme.tile[1] or -1,
            "sym": scheme.symmetric,
            "desc_act": scheme.ordered,
        }
    elif scheme.method == "awq":
        config |= {"bits": 4, "group_size": scheme.tile[1] or -1, "version": "GEMM", "zero_point": True}
    elif scheme.method == CT:
        fp4 = "mxfp4-pack" if scheme.scales == "U8" else "nvfp4-pack"
        stem = {"fp8": "float", "int8": "int", "packed": "pack", "fp4": fp4}[scheme.codes]
        group = {"targets": ["Linear"], "weights": weight_settings(scheme)}
        config |= {"format": f"{stem}-quantized", "config_groups": {"group_0": group}}
    return config | scheme.settings


def raw(dtype, values):
    return Tensor(dtype, list(values.shape), values.tobytes())


def random_scales(scheme, random, shape, columns):
    """They give the weights the usual size. NVFP4 leaves a factor of 4096 to its global scale."""
    spread = {"fp8": 100, "fp4": 3}.get(scheme.codes, 2**scheme.bits / (3.4 if scheme.symmetric else 2.4))
    values = random.uniform(0.5, 1.5, shape) * 1.2 / spread / math.sqrt(columns)
    if scheme.scales == "U8":
        return raw("U8", np.round(np.log2(values) + 127).astype(np.uint8))
    if scheme.scales == "F8_E4M3":
        return raw("F8_E4M3", np.round(8 * np.log2(values * 4096) + 56).astype(np.uint8))
    return as_tensor(values, scheme.scales)


def random_parts(scheme, name, shape):
    """The tensors that take a weight's place."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    *stack, rows, columns = shape
    module = name.removesuffix("weight")
    tiles = [-(-size // (step or size)) for size, step in zip((rows, columns), scheme.tile, strict=True)]

    def some_bytes(*shape):
        return np.frombuffer(random.bytes(math.prod(stack) * math.prod(shape)), np.uint8).reshape(
            *stack, *shape
        )

    def words(lines, width):
        return raw("I32", some_bytes(lines, 4 * width).view("<i4"))

    def count(codes):
        return -(-codes * scheme.bits // 32)

    def scales(*shape):
        return random_scales(scheme, random, [*stack, *shape], columns)

    # Matrices with one input have one activation order.
    order = np.arange(columns, dtype="<i4") // (scheme.tile[1] or columns)
    order = raw("I32", np.random.RandomState(columns).permutation(order) if scheme.ordered else order)
    if scheme.method in ("gptq", "awq"):
        parts = {"scales": scales(tiles[1], rows), "qzeros": words(tiles[1], count(rows))}
        if scheme.symmetric:
            parts["qzeros"] = raw(
                "I32", np.full(parts["qzeros"].shape, 0x77777777 if scheme.bits == 4 else 0x7F7F7F7F, "<i4")
            )
        if scheme.method == "awq":
            parts["qweight"] = words(columns, count(rows))
        else:
            parts |= {"qweight": words(count(columns), rows), "g_idx": order}
        return {module + part: tensor for part, tensor in parts.items()}

    parts = {"_scale_inv" if scheme.method == "fp8" else "_scale": scales(*tiles)}
    if scheme.tile == (0, 0):
        parts["_scale"] = parts["_scale"]._replace(shape=[1] if scheme.method == CT else [])
    elif scheme.method == "modelopt" and scheme.codes == "fp8":
        parts["_scale"] = parts["_scale"]._replace(shape=[tiles[0], 1, tiles[1], 1])
    if scheme.codes == "fp8":
        codes = some_bytes(rows, columns)
        parts[""] = raw("F8_E4M3", np.where(codes & 0x7F == 0x7F, 0, codes))
    elif scheme.codes == "int8":
        parts[""] = raw("I8", some_bytes(rows, columns))
        parts |= {} if scheme.symmetric else {"_zero_point": raw("I8", some_bytes(*tiles))}
    elif scheme.codes == "packed":
        parts |= {"_packed": words(rows, count(columns)), "_shape": raw("I64", np.array(shape, "<i8"))}
        parts |= {} if scheme.symmetric else {"_zero_point": words(count(rows), tiles[1])}
        parts |= {"_g_idx": order} if scheme.ordered else {}
    elif scheme.method == "mxfp4":
        parts = {"_blocks": raw("U8", some_bytes(rows, columns // 32, 16)), "_scales": parts["_scale"]}
    else:
        parts["_packed" if scheme.method == CT else ""] = raw("U8", some_bytes(rows, columns // 2))
    if scheme.scales == "F8_E4M3":
        parts |= (
            {"_global_scale": as_tensor([4096], "F32")}
            if scheme.method == CT
            else {"_scale_2": as_tensor(1 / 4096, "F32")}
        )
    return {name + part: tensor for part, tensor in parts.items()}


class Checkpoint:
    def __init__(self, case):
        self.scheme = scheme = SCHEMES[case]
        wider, self.settings = FAMILIES[scheme.family]
        self.case = scheme.family.split()[0]
        shapes = {
            name: [wider.get(size, size) for size in shape]
            for name, shape in tiny.stored_shapes(self.case).items()
        }
        self.shapes = {name: shape for name, shape in shapes.items() if self.is_quantized(name, shape)}
        self.floats = tiny.random_tensors(
            self.case, {name: shapes[name] for name in shapes if name not in self.shapes}
        )
        self.parts = {name: random_parts(scheme, name, shape) for name, shape in self.shapes.items()}
        self.tensors = self.floats | {
            name: part for parts in self.parts.values() for name, part in parts.items()
        }

    def is_quantized(self, name, shape):
        if len(shape) == 3 or self.scheme.method == "mxfp4":
            return len(shape) == 3
        return len(shape) == 2 and ("_proj" in name or (self.scheme.head and "layers" not in name))

    def write(self, folder, tensors=None, **changes):
        config = quantization_config(self.scheme) | changes
        return tiny.write_model(
            folder, self.case, tensors or self.tensors, **self.settings, quantization_config=config
        )

    def write_widened(self, folder, weights):
        tensors = self.floats | {name: as_tensor(values, "F32") for name, values in weights.items()}
        return tiny.write_model(folder, self.case, tensors, **self.settings)


def decode(zubda, folder, shapes):
    """The quantized weights as the kernels read them, and the types that hold them."""
    driver = zubda.path.parent / "tests" / "models_driver"
    output = io.BytesIO(subprocess.run([driver, folder], stdout=subprocess.PIPE, check=True).stdout)
    weights, types = {}, set()
    while line := output.readline().decode():
        name, kind, *numbers = line.split()
        first, rows, columns, row_step, column_step = map(int, numbers)
        if name not in weights:
            weights[name] = np.full(shapes[name], np.nan, np.float32)
        view = np.lib.stride_tricks.as_strided(
            weights[name].reshape(-1)[first:], (rows, columns), (4 * row_step, 4 * column_step)
        )
        view[:] = np.frombuffer(output.read(view.nbytes), "<f4").reshape(rows, columns)
        types.add(kind)
    return weights, " ".join(sorted(types))


def digest(weights):
    """Zeros of both signs count as one."""
    return hashlib.sha256(
        b"".join((weights[name] + np.float32(0)).tobytes() for name in sorted(weights))
    ).hexdigest()[:32]
