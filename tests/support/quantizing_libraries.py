"""The publishers' libraries as references. Run as a script, it writes tests/published/digests.json."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.lifecycle import forward
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm
from gptqmodel.utils.model_dequant import convert_gptq_file
from quantized_models import CT, SCHEMES, Checkpoint, digest
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


def by_compressed_tensors(parts, config, shape):
    scheme = QuantizationConfig.model_validate(config).config_groups["group_0"]
    if parts["weight_scale"].dtype == torch.bfloat16:
        parts["weight_scale"] = parts["weight_scale"].float()
    if "weight_global_scale" in parts:
        # Its compressor would round the weights to BF16.
        codes = unpack_fp4_from_uint8(parts["weight_packed"], *shape, torch.float32)
        return forward.dequantize(
            codes,
            parts["weight_scale"].float(),
            args=scheme.weights,
            global_scale=parts["weight_global_scale"],
        )
    compressor = BaseCompressor.get_value_from_registry(config["format"])
    groups = parts.pop("weight_g_idx", None)
    if groups is None:
        return compressor.decompress(parts, scheme)["weight"]
    # The library no longer reads an activation order, so it decodes with one group's scales at a time.
    weight = torch.empty(shape)
    for group in groups.unique():
        one = {
            name: parts[name][:, group, None].expand_as(parts[name])
            for name in ("weight_scale", "weight_zero_point")
        }
        weight[:, groups == group] = compressor.decompress(parts | one, scheme)["weight"][:, groups == group]
    return weight


def by_transformers(codes, scales, tile):
    """It takes only whole blocks."""
    *stack, rows, columns = codes.shape
    padded = torch.zeros(*stack, scales.shape[-2] * tile[0], scales.shape[-1] * tile[1])
    padded[..., :rows, :columns] = codes.float()
    return Fp8Dequantize(None)._dequantize_one(padded, scales, torch.float32)[..., :rows, :columns]


def by_modelopt(parts, shape):
    # ModelOpt still decorates functions with this, which PyTorch has dropped.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
    scale = parts["weight_scale"]
    if "weight_scale_2" in parts:
        tensor = NVFP4QTensor(shape, torch.float32, parts["weight"])
        return tensor.dequantize(scale=scale, double_scale=parts["weight_scale_2"], block_sizes={-1: 16})
    blocks = (
        {"scale": scale[:, 0, :, 0], "block_sizes": {-1: 128, -2: 128}} if scale.ndim else {"scale": scale}
    )
    return FP8QTensor(shape, torch.float32, parts["weight"]).dequantize(**blocks)


def dequantize(folder, shapes):
    """The weights with these names and shapes, in F32."""
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    file, method = folder / "model.safetensors", config["quant_method"]
    tensors = convert_gptq_file(file, torch.float32, config, "cpu") if method == "gptq" else load_file(file)

    def one(name, shape):
        module = name.removesuffix("weight")
        parts = {key.removeprefix(module): part for key, part in tensors.items() if key.startswith(module)}
        if method == CT:
            return by_compressed_tensors(parts, config, shape)
        if method == "fp8":
            return by_transformers(parts["weight"], parts["weight_scale_inv"], config["weight_block_size"])
        if method == "modelopt":
            return by_modelopt(parts, shape)
        if method == "mxfp4":
            return convert_moe_packed_tensors(
                parts["weight_blocks"], parts["weight_scales"], dtype=torch.float32
            ).mT
        if method == "awq":
            size = shape[1] // len(parts["scales"])
            return dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"].float(), 4, size).T[
                : shape[0]
            ]
        return parts["weight"]

    return {name: one(name, shape).float().contiguous().numpy() for name, shape in shapes.items()}


def digests(scratch):
    found = {}
    for case in SCHEMES:
        checkpoint = Checkpoint(case)
        found[case] = digest(dequantize(checkpoint.write(scratch / case), checkpoint.shapes))
    return found


def quantize(original, folder, weights):
    """Has compressed-tensors round every layer to its nearest codes. Gives the shapes of those matrices."""
    model = AutoModelForCausalLM.from_pretrained(original, dtype=torch.bfloat16)
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    shapes = {}
    for name, layer in model.named_modules():
        if not hasattr(layer, "quantization_scheme"):
            continue
        shapes[f"{name}.weight"] = layer.weight.shape
        values = layer.weight.data.unflatten(1, (layer.weight_scale.shape[1], -1))
        whole = None
        if hasattr(layer, "weight_global_scale"):
            layer.weight_global_scale.data = whole = generate_gparam(values.min(), values.max())
        scale, zero = calculate_qparams(
            values.amin(2), values.amax(2), layer.quantization_scheme.weights, whole
        )
        layer.weight_scale.data.copy_(scale)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data.copy_(zero)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return shapes


def logits_with(original, weights, ids):
    model = AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    model.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()}, strict=False)
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        text = json.dumps(digests(Path(folder)), indent=1) + "\n"
    (Path(__file__).parents[1] / "published" / "digests.json").write_text(text)
