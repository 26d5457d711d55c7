#include "models/families/common_fields.h"

namespace zubda {
namespace {

DecoderConfig read_mistral_body(const JsonField& config, double norm_epsilon, double rope_theta,
                                size_t window) {
  DecoderConfig model = read_common_fields(config, {.mlp_width = 14336,
                                                    .kv_heads = 8,
                                                    .max_positions = 131072,
                                                    .norm_epsilon = norm_epsilon,
                                                    .rope_theta = rope_theta});
  place_windows(
      config, read_window(config, window), [](size_t) { return true; }, model);
  return model;
}

}  // namespace

DecoderConfig read_mistral(const JsonField& config) { return read_mistral_body(config, 1e-6, 1e4, 4096); }

DecoderConfig read_mixtral(const JsonField& config) {
  DecoderConfig model = read_mistral_body(config, 1e-5, 1e6, 0);
  read_experts(config, 8, 2, model);
  model.routing.normalized = true;
  model.names.routers.emplace_back("block_sparse_moe.gate");
  model.names.experts.insert(
      model.names.experts.begin(),
      {{"block_sparse_moe.experts.{}.w1.weight", "block_sparse_moe.experts.{}.w3.weight",
        "block_sparse_moe.experts.{}.w2.weight"},
       {"block_sparse_moe.experts.gate_up_proj", "", "block_sparse_moe.experts.down_proj"}});
  return model;
}

}  // namespace zubda
