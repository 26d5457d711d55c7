#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_phi3(const JsonField& config) {
  DecoderConfig model = read_common_fields(config, {.vocabulary = 32064,
                                                    .hidden = 3072,
                                                    .mlp_width = 8192,
                                                    .max_positions = 4096,
                                                    .norm_epsilon = 1e-5,
                                                    .rope_theta = 0});
  slide_all_layers(read_window(config, 0), model);
  RopeSettings rope(config);
  rope.may_be_partial = true;
  rope.default_original_context = 4096;
  if (rope.type == "su" || rope.type == "yarn") rope.type = "longrope";  // Its earlier names in this family.
  model.ropes.emplace_back(rope, model.head_dim, model.max_positions);
  model.names.query = {};
  model.names.query_key_value = "self_attn.qkv_proj";
  model.names.gate_up = "gate_up_proj";
  return model;
}

}  // namespace zubda
