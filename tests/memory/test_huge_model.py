"""GLM-5's published shapes, as a file of holes: 1.5 TB of zeros that take no room on the disk."""

import json
import math
import struct

import pytest
import tiny_models as tiny

pytestmark = pytest.mark.live
HIDDEN, HEADS, VOCABULARY = 6144, 64, 154880
ATTENTION = {
    "q_a_proj.weight": [2048, HIDDEN],
    "q_a_layernorm.weight": [2048],
    "q_b_proj.weight": [HEADS * 256, 2048],
    "kv_a_proj_with_mqa.weight": [576, HIDDEN],
    "kv_a_layernorm.weight": [512],
    "kv_b_proj.weight": [HEADS * 448, 512],
    "o_proj.weight": [HIDDEN, HEADS * 256],
    "indexer.wq_b.weight": [32 * 128, 2048],
    "indexer.wk.weight": [128, HIDDEN],
    "indexer.k_norm.weight": [128],
    "indexer.k_norm.bias": [128],
    "indexer.weights_proj.weight": [32, HIDDEN],
}


def mlp(stem, width):
    shapes = {"gate": [width, HIDDEN], "up": [width, HIDDEN], "down": [HIDDEN, width]}
    return {f"{stem}.{part}_proj.weight": shape for part, shape in shapes.items()}


def layer_shapes(layer):
    shapes = {f"self_attn.{name}": shape for name, shape in ATTENTION.items()}
    shapes |= {"input_layernorm.weight": [HIDDEN], "post_attention_layernorm.weight": [HIDDEN]}
    if layer < 3:
        return shapes | mlp("mlp", 12288)
    shapes |= {"mlp.gate.weight": [256, HIDDEN], "mlp.gate.e_score_correction_bias": [256]}
    for stem in ["mlp.shared_experts", *(f"mlp.experts.{expert}" for expert in range(256))]:
        shapes |= mlp(stem, 2048)
    return shapes


def write_holes(folder):
    """Returns the number of weights."""
    shapes = {"model.embed_tokens.weight": [VOCABULARY, HIDDEN], "lm_head.weight": [VOCABULARY, HIDDEN]}
    shapes["model.norm.weight"] = [HIDDEN]
    shapes |= {
        f"model.layers.{i}.{name}": shape for i in range(78) for name, shape in layer_shapes(i).items()
    }
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [end, end := end + 2 * math.prod(shape)],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    tiny.write_model(folder, "glm5")
    (folder / "config.json").write_text(json.dumps({"model_type": "glm_moe_dsa"}))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    return end // 2


def test_it_is_planned_and_gives_a_token_in_16_gb(zubda, tmp_path):
    weights = write_holes(tmp_path)
    assert 743e9 < weights < 745e9
    plan = zubda.json("plan", tmp_path, "--ram", "16G")
    assert 0.69 < plan["weight_bytes"] / (2 * weights) < 0.72
    report = zubda.json("run", tmp_path, "--raw", "a", "--max-tokens", 1, "--ram", "16G")
    assert len(report["tokens"]) == 1 and report["peak_rss_bytes"] <= 16e9
