"""The tiny models as GGUF files. tests/gguf/test_converter.py checks this writer against the real one."""

import json
import math
import re
import zlib
from dataclasses import dataclass

import gguf
import numpy as np
import tiny_models as tiny
from gguf import GGMLQuantizationType as Type
from tensor_files import as_tensor

DEEPSEEK = {"scoring_func": "sigmoid", "routed_scaling_factor": 2.5}
GEMMA = {"num_hidden_layers": 6, "sliding_window_pattern": 6, "query_pre_attn_scalar": 20}
# What each case must give up, since GGUF has no key for it, or must spell out.
CHANGES = {
    "llama": {},
    "llama3-older-config": {},
    "llama3-newer-config": {},
    "llama-biased": {},
    "qwen2": {"use_sliding_window": False},
    "qwen2-yarn": {},
    "qwen3": {},
    "mistral": {"sliding_window": None},
    "gemma3": GEMMA,
    "phi3-short": {"rms_norm_eps": 1e-5},
    "phi3-long": {"rms_norm_eps": 1e-5},
    "granite": {"hidden_act": "silu"},
    "gpt2": {"n_ctx": 320},
    "granite-moe": {"num_experts_per_tok": 2},
    "qwen3-moe": {"num_hidden_layers": 2, "mlp_only_layers": []},
    "mixtral": {"sliding_window": None, "num_experts_per_tok": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e6},
    "olmoe": {"rms_norm_eps": 1e-5},
    "deepseek-v3": DEEPSEEK
    | {"n_shared_experts": 1, "norm_topk_prob": True}
    | {"rope_scaling": tiny.YARN | {"mscale": 0.7, "mscale_all_dim": 0.7, "beta_fast": 8}},
    "moonlight": DEEPSEEK | {"rope_interleave": True},
}
WIDTHS = {"hidden_size": 256, "num_attention_heads": 8, "intermediate_size": 256}
LATENT = {"num_attention_heads": 4, "num_key_value_heads": 4, "q_lora_rank": 64, "kv_lora_rank": 64}
LATENT |= {"qk_nope_head_dim": 32, "v_head_dim": 32, "moe_intermediate_size": 64}
# For rows of whole blocks: the changes to the config, and to the sizes in the tensors' shapes.
WIDER = {
    "llama": (WIDTHS, {72: 256, 24: 64, 100: 256}),
    "granite-moe": (WIDTHS, {72: 256, 24: 64, 64: 256, 128: 512}),
    "phi3-long": (WIDTHS | {"partial_rotary_factor": 6 / 32}, {96: 256, 160: 384, 128: 256, 256: 512}),
    "deepseek-v3": (
        WIDTHS | LATENT,
        {72: 256, 28: 64, 120: 160, 48: 72, 40: 64, 132: 256, 60: 128, 24: 64, 100: 256},
    ),
}
ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "gemma3_text": "gemma3"}
ARCHITECTURES |= {"qwen3_moe": "qwen3moe", "deepseek_v3": "deepseek2"}
KEYS = {
    "block_count": ["num_hidden_layers", "n_layer"],
    "context_length": ["max_position_embeddings", "n_ctx"],
    "embedding_length": ["hidden_size", "n_embd"],
    "feed_forward_length": ["intermediate_size"],
    "attention.head_count": ["num_attention_heads", "n_head"],
    "attention.head_count_kv": ["num_key_value_heads"],
    "attention.key_length": ["head_dim"],
    "attention.value_length": ["head_dim"],
    "attention.scale": ["attention_multiplier"],
    "attention.q_lora_rank": ["q_lora_rank"],
    "attention.kv_lora_rank": ["kv_lora_rank"],
    "attention.value_length_mla": ["v_head_dim"],
    "embedding_scale": ["embedding_multiplier"],
    "residual_scale": ["residual_multiplier"],
    "logit_scale": ["logits_scaling"],
    "expert_count": ["num_local_experts", "num_experts", "n_routed_experts"],
    "expert_used_count": ["num_experts_per_tok"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_count": ["n_shared_experts"],
    "expert_group_count": ["n_group"],
    "expert_group_used_count": ["topk_group"],
    "expert_weights_scale": ["routed_scaling_factor"],
    "leading_dense_block_count": ["first_k_dense_replace"],
    "rope.freq_base_swa": ["rope_local_base_freq"],
}


def write_folder(folder, case, wide=False):
    """The source of a GGUF file. Returns its config and its tensors' values."""
    changes, sizes = WIDER[case] if wide else ({}, {})
    changes = CHANGES[case] | changes
    shapes = {name: [sizes.get(n, n) for n in shape] for name, shape in tiny.stored_shapes(case).items()}
    if layers := changes.get("num_hidden_layers"):  # All like the first.
        first = {name: shape for name, shape in shapes.items() if not re.search(r"layers\.[1-9]", name)}
        shapes = {n.replace("layers.0", f"layers.{i}"): first[n] for i in range(layers) for n in first}
    values = {name: truncated(tiny.random_values(name, shape)) for name, shape in shapes.items()}
    tiny.write_model(folder, case, {name: as_tensor(array) for name, array in values.items()}, **changes)
    add_a_merge(folder)
    return tiny.CONFIGS[case] | changes, values


def add_a_merge(folder):
    """A GGUF tokenizer needs one."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {text: len(vocabulary) + i for i, text in enumerate([*tiny.SPECIAL_TOKENS, "zz"])}
    tokenizer["model"]["merges"] = [["z", "z"]]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def truncated(values):
    return (values.astype("<f4").view("<u4") & 0xFFFF0000).view("<f4")


def tokenizer_fields(folder, size):
    texts = list(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])
    types = [3 if text in tiny.SPECIAL_TOKENS else 1 for text in texts] + [5] * (size - len(texts))
    texts += [f"[PAD{i}]" for i in range(len(texts), size)]
    fields = {"model": "gpt2", "pre": "gpt-2", "tokens": texts, "token_type": types, "merges": ["z z"]}
    fields |= {"bos_token_id": tiny.BOS, "eos_token_id": tiny.EOS, "add_bos_token": True}
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()} | {
        "tokenizer.chat_template": tiny.TEMPLATE
    }


def rope_parts(config, head):
    """The settings and the tensors."""
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    kind, base = rope.get("rope_type", rope.get("type")), rope.get("rope_theta", 1e4)
    original = rope.get("original_max_position_embeddings")
    settings = {"rope.freq_base": base}
    if kind == "llama3":
        turns = original * base ** (-np.arange(0, head, 2) / head) / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return settings, {"rope_freqs.weight": 1 / ((1 - kept) / rope["factor"] + kept)}
    settings["rope.scaling.original_context_length"] = original
    if kind == "longrope":
        stretch = config["max_position_embeddings"] / original
        settings["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(stretch, original))
        settings["rope.dimension_count"] = int(head * rope["partial_rotary_factor"])
        return settings, {f"rope_factors_{way}.weight": rope[f"{way}_factor"] for way in ("long", "short")}
    scaling = {"type": kind, "factor": rope.get("factor"), "yarn_beta_fast": rope.get("beta_fast")}
    scaling["yarn_log_multiplier"] = rope.get("mscale_all_dim", 0) / 10 or None
    return settings | {f"rope.scaling.{key}": value for key, value in scaling.items()}, {}


def converted_tensors(architecture, config, values):
    experts = {}
    for name in [name for name in values if re.search(r"experts\.\d", name)]:
        stacked = re.sub(r"\.\d+(\.\w+\.weight)", r"\1", name).replace("block_sparse_moe", "mlp")
        for old, new in {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}.items():
            stacked = stacked.replace(old, new)
        experts.setdefault(stacked, {})[name] = values.pop(name)
    values |= {name: np.stack([parts[key] for key in sorted(parts)]) for name, parts in experts.items()}

    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, 6)
    for old, array in values.items():
        if "input_linear" in old:
            for part, half in zip(("gate", "up"), np.split(array, 2, axis=1), strict=True):
                yield f"blk.{old.split('.')[2]}.ffn_{part}_exps.weight", half
            continue
        name = names.get_name(old.replace("correction_bias", "correction.bias"), (".weight", ".bias"))
        if architecture.startswith(("llama", "granite")) and re.search(r"attn_[qk]\.", name):
            heads = config["num_attention_heads" if "attn_q" in name else "num_key_value_heads"]
            array = array.reshape(heads, 2, -1, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        if architecture == "gemma3" and "norm" in name:
            array = array + 1
        yield name, array.T if architecture == "gpt2" and name.startswith("blk") else array


def values_are_rounded(name, values):
    return np.ndim(values) > 1 and "gate_inp" not in name


def quantized(name, values, kind):
    """The package cannot round to NVFP4 or the K types, so those get random codes."""
    if kind == Type.NVFP4:
        blocks = np.random.RandomState(zlib.crc32(name.encode())).randint(
            0, 256, (values.size // 64, 36), np.uint8
        )
        blocks[:, :4] = blocks[:, :4] % 16 + 48
        return blocks.reshape(*values.shape[:-1], -1)
    if kind not in (Type.Q4_K, Type.Q6_K):
        return gguf.quantize(values, kind)
    shape = (values.size // 256, gguf.GGML_QUANT_SIZES[kind][1])
    blocks = np.random.RandomState(zlib.crc32(name.encode())).randint(0, 256, shape, dtype=np.uint8)
    if kind == Type.Q4_K:
        blocks[:, :4] = np.array([3e-4, 22e-4], "<f2").view(np.uint8)
    else:
        blocks[:, -2:] = np.array([7e-5], "<f2").view(np.uint8)
    return blocks.reshape(*values.shape[:-1], -1)


@dataclass
class Model:
    """A GGUF file's content, to change before it is written."""

    architecture: str
    fields: dict
    tensors: dict

    def set(self, settings):
        self.fields |= {f"{self.architecture}.{key}": value for key, value in settings.items()}
        return self

    def write(self, path, type_of=lambda name, values: Type.BF16, widen=False, part_tensors=0):
        """`type_of` is for matrices. With `widen`, their rounded values are written in F32."""
        writer = gguf.GGUFWriter(
            path, self.architecture, split_max_tensors=part_tensors, small_first_shard=part_tensors != 0
        )
        for key, value in self.fields.items():
            if value is not None:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, array in self.tensors.items():
            values = np.ascontiguousarray(array, "<f4")
            kind = type_of(name, values) if values_are_rounded(name, values) else Type.F32
            data = quantized(name, values, kind)
            if widen:
                kind, data = Type.F32, gguf.dequantize(data, kind)
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def split_latent(model, config):
    heads, rank = config["num_attention_heads"], config["kv_lora_rank"]
    for name in [name for name in model.tensors if "attn_kv_b" in name]:
        both = model.tensors.pop(name).reshape(heads, -1, rank)
        keys, values = np.split(both, [config["qk_nope_head_dim"]], axis=1)
        model.tensors |= {
            name.replace("kv_b", "k_b"): keys.swapaxes(1, 2),
            name.replace("kv_b", "v_b"): values,
        }
    turned = config["qk_rope_head_dim"]
    widths = {"key_length": rank + turned, "value_length": rank, "head_count_kv": 1}
    widths["key_length_mla"] = config["qk_nope_head_dim"] + turned
    model.set({f"attention.{key}": value for key, value in widths.items()})


def make_model(folder, case, wide=False, whole_latent=False):
    """Also writes the folder that it is made from."""
    config, values = write_folder(folder, case, wide)
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    fields = tokenizer_fields(folder, config["vocab_size"])
    model = Model(architecture, fields, dict(converted_tensors(architecture, config, values)))
    settings = {key: next((config[n] for n in names if n in config), None) for key, names in KEYS.items()}
    model.set(settings)
    if architecture == "gpt2":
        return model.set({"feed_forward_length": 4 * config["n_embd"], "attention.layer_norm_epsilon": 1e-5})

    head = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    rope, factors = rope_parts(config, head)
    model.set(rope | {"attention.layer_norm_rms_epsilon": config.get("rms_norm_eps", 1e-6)})
    model.tensors |= factors
    if architecture in ("gemma3", "phi3"):
        model.set({"attention.sliding_window": config.get("sliding_window", 0)})
    if architecture == "deepseek2":
        turned = config["qk_rope_head_dim"]
        model.set({"expert_gating_func": 2, "expert_weights_norm": config["norm_topk_prob"] or None})
        model.set({"rope.dimension_count": turned, "attention.value_length": config["v_head_dim"]})
        model.set({"attention.key_length": config["qk_nope_head_dim"] + turned})
        model.set({"attention.value_length_mla": None}) if whole_latent else split_latent(model, config)
    return model
