#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_opt(const JsonField& config) {
  DecoderConfig model = read_common_fields(config, {.vocabulary = 50272,
                                                    .hidden = 768,
                                                    .layers = 12,
                                                    .query_heads = 12,
                                                    .rope_theta = 0,
                                                    .tied_head = true});
  // Of the published models, only OPT-350M has these.
  for (const char* name : {"do_layer_norm_before", "layer_norm_elementwise_affine"}) {
    if (!config[name].boolean_or(true)) config[name].refuse("is false, which is not implemented");
  }
  if (std::cmp_not_equal(config["word_embed_proj_dim"].integer_or(model.hidden, 1, kMaxWidth), model.hidden))
    config["word_embed_proj_dim"].refuse("differs from hidden_size, which is not implemented");
  refuse_if_set(config["_remove_final_layer_norm"]);
  model.mlp_width = config["ffn_dim"].integer_or(3072, 1, kMaxWidth);
  model.norm = NormKind::kLayer;
  model.norm_epsilon = 1e-5F;
  model.activation = read_activation(config["activation_function"], "relu");
  model.attention_bias = model.attention_out_bias = model.mlp_bias = config["enable_bias"].boolean_or(true);
  model.first_position_row = 2;

  TensorNames& names = model.names;
  names.bodies = {"model.decoder.", "decoder."};
  names.positions = "embed_positions";
  names.final_norm = names.mlp_norm = "final_layer_norm";
  names.attention_norm = "self_attn_layer_norm";
  names.attention_out = "self_attn.out_proj";
  names.mlp = names.gate = {};
  names.up = "fc1";
  names.down = "fc2";
  return model;
}

}  // namespace zubda
