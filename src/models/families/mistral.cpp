#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_mistral(const JsonField& config) {
  DecoderConfig model =
      read_common_fields(config, {.mlp_width = 14336, .kv_heads = 8, .max_positions = 131072});
  place_windows(
      config, read_window(config, 4096), [](size_t) { return true; }, model);
  return model;
}

DecoderConfig read_ministral3(const JsonField& config) {
  DecoderConfig model = read_common_fields(
      config,
      {.vocabulary = 131072,
       .mlp_width = 14336,
       .layers = 34,
       .kv_heads = 8,
       .head_dim = 128,
       .max_positions = 262144,
       .norm_epsilon = 1e-5,
       .rope = R"({"type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
                  "mscale": 1, "mscale_all_dim": 1})"});
  slide_all_layers(read_window(config, 0), model);
  const JsonField parameters = RopeSettings(config).parameters;
  model.ropes.push_back(model.ropes[0]);
  model.ropes[1].sharpen(
      parameters["llama_4_scaling_beta"].number_or(parameters.present() ? 0 : 0.1, 0, 100));
  model.query_rope = 1;
  return model;
}

DecoderConfig read_mistral3(const JsonField& config) {
  if (config["model_type"].string_or("") == "ministral3") return read_ministral3(config);
  require_text(config["model_type"], "mistral");
  return read_mistral(config);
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
