#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_olmoe(const JsonField& config) {
  DecoderConfig model = read_common_fields(config, {.vocabulary = 50304,
                                                    .hidden = 2048,
                                                    .mlp_width = 2048,
                                                    .layers = 16,
                                                    .query_heads = 16,
                                                    .max_positions = 4096,
                                                    .norm_epsilon = 1e-5});
  refuse_if_set(config["clip_qkv"]);
  read_attention_bias(config, model);
  model.norms_span_heads = true;
  add_head_norms(model);
  read_experts(config, 64, 8, model);
  model.routing.normalized = config["norm_topk_prob"].boolean_or(false);
  return model;
}

}  // namespace zubda
