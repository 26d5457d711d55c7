#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_mistral(const JsonField& config) {
  DecoderConfig model =
      read_common_fields(config, {.mlp_width = 14336, .kv_heads = 8, .max_positions = 131072});
  place_windows(
      config, read_window(config, 4096), [](size_t) { return true; }, model);
  return model;
}

DecoderConfig read_mixtral(const JsonField& config) {
  DecoderConfig model = read_common_fields(
      config,
      {.mlp_width = 14336, .kv_heads = 8, .max_positions = 131072, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  slide_all_layers(read_window(config, 0), model);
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
