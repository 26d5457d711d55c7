"""Writes a Hugging Face model as a GGUF file, for the peers."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "granitemoe": gguf.MODEL_ARCH.GRANITE_MOE}
FILE_TYPES = {"f16": gguf.LlamaFileType.MOSTLY_F16, "bf16": gguf.LlamaFileType.MOSTLY_BF16}

QUANTIZED = "q4_k_m"

Tensor = NDArray[Any]


def read_tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """As F32. NumPy has no BF16, so the safetensors package cannot do this without PyTorch."""
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int(data[:8].view("<u8")[0])
        header = json.loads(bytes(data[8:start]))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            raw = np.array(data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]])
            if entry["dtype"] == "BF16":
                values = (raw.view("<u2").astype("<u4") << 16).view("<f4")
            else:
                values = raw.view({"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype("<f4")
            yield name, values.reshape(entry["shape"])


def pair_rotary_rows(weight: Tensor, heads: int) -> Tensor:
    """GGUF rotates neighbouring rows of a head, where transformers pairs its two halves."""
    halves = weight.reshape(heads, 2, -1, weight.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weight.shape)


def split_experts(tensors: Iterator[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Granite stacks gate and up in one tensor, and GGUF wants two."""
    for name, values in tensors:
        if not name.endswith("input_linear.weight"):
            yield name, values
            continue
        for part, half in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
            yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight", np.ascontiguousarray(half)


def add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    if config["model_type"] == "granitemoe":
        writer.add_expert_count(config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {index: text for text, index in tokenizer["model"]["vocab"].items()} | added
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens.get(index, f"[unused{index}]") for index in range(size)])
    kinds = [gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in range(size)]
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def converted(folder: Path, kind: str, work: Path) -> Path:
    path = work / f"{kind}.gguf"
    if path.exists():
        return path
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if config["model_type"] not in ARCHITECTURES:
        raise SystemExit(f"cannot write GGUF for {config['model_type']}; known: {', '.join(ARCHITECTURES)}")
    architecture = ARCHITECTURES[config["model_type"]]
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(FILE_TYPES[kind])
    add_settings(writer, config)
    add_tokenizer(writer, folder, config["vocab_size"])

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    matrix_type = gguf.GGMLQuantizationType[kind.upper()]
    for name, values in split_experts(read_tensors(folder)):
        if name.endswith("q_proj.weight"):
            values = pair_rotary_rows(values, config["num_attention_heads"])
        if name.endswith("k_proj.weight"):
            values = pair_rotary_rows(values, config["num_key_value_heads"])
        target = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if target is None:
            raise SystemExit(f"GGUF has no name for {name}")
        stored = matrix_type if values.ndim > 1 and "router" not in name else gguf.GGMLQuantizationType.F32
        writer.add_tensor(target, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.rename(path)


def quantized(source: Path) -> Path:
    """With no importance matrix, which would not change its speed."""
    path = source.with_stem(QUANTIZED)
    if path.exists():
        return path
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
    partial = path.with_suffix(".partial")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(partial), settings) != 0:
        raise SystemExit(f"llama.cpp cannot quantize {source}")
    return partial.rename(path)
