#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_granite(const JsonField& config) {
  DecoderConfig model = read_llama(config);
  model.embedding_scale = read_scale(config["embedding_multiplier"], 1);
  model.residual_scale = read_scale(config["residual_multiplier"], 1);
  model.logit_scale = 1 / read_scale(config["logits_scaling"], 1);
  for (LayerConfig& layer : model.layers)
    layer.attention_scale = read_scale(config["attention_multiplier"], 1);
  return model;
}

DecoderConfig read_granite_moe(const JsonField& config) {
  DecoderConfig model = read_granite(config);
  read_experts(config, 8, 2, model);
  model.routing.normalized = true;
  model.names.routers = {"block_sparse_moe.router.layer", "block_sparse_moe.router"};
  model.names.experts = {
      {"block_sparse_moe.input_linear.weight", "", "block_sparse_moe.output_linear.weight"},
      {"block_sparse_moe.experts.gate_up_proj", "", "block_sparse_moe.experts.down_proj"}};
  return model;
}

}  // namespace zubda
