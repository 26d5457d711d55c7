#include "models/families/common_fields.h"

namespace zubda {
namespace {

constexpr Defaults kQwen2 = {
    .vocabulary = 151936, .mlp_width = 22016, .kv_heads = 32, .max_positions = 32768};

size_t window_in_use(const JsonField& config) {
  return config["use_sliding_window"].boolean_or(false) ? read_window(config, 4096) : 0;
}

DecoderConfig read_dense_body(const JsonField& config, const Defaults& defaults) {
  DecoderConfig model = read_common_fields(config, defaults);
  const size_t first_sliding = config["max_window_layers"].integer_or(28, 0, INT32_MAX);
  place_windows(
      config, window_in_use(config), [&](size_t layer) { return layer >= first_sliding; }, model);
  return model;
}

void add_qwen3_attention(const JsonField& config, DecoderConfig& model) {
  read_attention_bias(config, model);
  add_head_norms(model);
}

}  // namespace

DecoderConfig read_qwen2(const JsonField& config) {
  DecoderConfig model = read_dense_body(config, kQwen2);
  model.attention_bias = true;
  return model;
}

DecoderConfig read_qwen3(const JsonField& config) {
  Defaults defaults = kQwen2;
  defaults.head_dim = 128;
  DecoderConfig model = read_dense_body(config, defaults);
  add_qwen3_attention(config, model);
  return model;
}

DecoderConfig read_qwen3_moe(const JsonField& config) {
  DecoderConfig model = read_common_fields(config, {.vocabulary = 151936,
                                                    .hidden = 2048,
                                                    .mlp_width = 6144,
                                                    .layers = 24,
                                                    .kv_heads = 4,
                                                    .max_positions = 32768});
  slide_all_layers(window_in_use(config), model);
  add_qwen3_attention(config, model);
  read_experts(config, 128, 8, model);
  model.routing.normalized = config["norm_topk_prob"].boolean_or(false);
  model.expert_width = config["moe_intermediate_size"].integer_or(768, 1, kMaxWidth);
  read_dense_layers(config, model);
  return model;
}

}  // namespace zubda
