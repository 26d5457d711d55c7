#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_gpt2(const JsonField& config) {
  const auto size = [&](const char* name, const char* alias, int64_t fallback, int64_t most) -> size_t {
    return config[alias].or_else(config[name]).integer_or(fallback, 1, most);
  };
  refuse_if_set(config["add_cross_attention"]);
  DecoderConfig model;
  model.vocabulary = config["vocab_size"].integer_or(50257, 1, kMaxVocabulary);
  model.hidden = size("n_embd", "hidden_size", 768, kMaxWidth);
  model.max_positions = size("n_positions", "max_position_embeddings", 1024, kMaxPositions);
  model.query_heads = model.kv_heads = size("n_head", "num_attention_heads", 12, kMaxHeads);
  model.head_dim = model.hidden / model.query_heads;
  if (model.hidden % model.query_heads != 0 || model.head_dim > kMaxHeadWidth)
    config["n_head"].refuse("must divide n_embd into heads of at most 1024");
  model.mlp_width = config["n_inner"].integer_or(4 * model.hidden, 1, kMaxWidth);
  model.tied_head = config["tie_word_embeddings"].boolean_or(true);
  model.norm = NormKind::kLayer;
  model.norm_epsilon = read_epsilon(config["layer_norm_epsilon"], 1e-5);
  model.activation = read_activation(config["activation_function"], "gelu_new");
  model.attention_bias = model.attention_out_bias = model.mlp_bias = true;

  const float scale = config["scale_attn_weights"].boolean_or(true) ? inverse_root(model.head_dim) : 1;
  const bool by_depth = config["scale_attn_by_inverse_layer_idx"].boolean_or(false);
  for (size_t depth = 1; depth <= size("n_layer", "num_hidden_layers", 12, kMaxLayers); ++depth) {
    model.layers.push_back({.attention_scale = by_depth ? scale / static_cast<float>(depth) : scale});
  }

  TensorNames& names = model.names;
  names.bodies = {"transformer.", ""};
  names.heads = {"lm_head"};
  names.embedding = "wte";
  names.positions = "wpe";
  names.final_norm = "ln_f";
  names.layers = "h.";
  names.attention_norm = "ln_1";
  names.query_key_value = "attn.c_attn";
  names.attention_out = "attn.c_proj";
  names.mlp_norm = "ln_2";
  names.mlp = "mlp.";
  names.up = "c_fc";
  names.down = "c_proj";
  names.transposed = true;
  names.ignored = {".attn.bias", ".attn.masked_bias"};
  return model;
}

}  // namespace zubda
