#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_smollm3(const JsonField& config) {
  DecoderConfig model = read_common_fields(config, {.vocabulary = 128256,
                                                    .hidden = 2048,
                                                    .layers = 36,
                                                    .query_heads = 16,
                                                    .kv_heads = 4,
                                                    .max_positions = 32768,
                                                    .rope_theta = 2e6,
                                                    .tied_head = true});
  read_attention_bias(config, model);
  model.mlp_bias = config["mlp_bias"].boolean_or(false);
  // Despite its name, the list has 1 for the layers that turn.
  const JsonField turning = config["no_rope_layers"];
  const std::vector<JsonField> listed = turning.one_or_many();
  if (turning.present() && listed.size() < model.layers.size())
    turning.refuse("must have one entry for each of num_hidden_layers");
  const size_t period = config["no_rope_layer_interval"].integer_or(4, 1, INT32_MAX);
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    if (listed.empty() ? (layer + 1) % period == 0 : listed[layer].integer(0, 1) == 0)
      model.layers[layer].rope.reset();
  }
  place_windows(
      config, config["use_sliding_window"].boolean_or(false) ? read_window(config, 0) : 0,
      [&](size_t layer) { return !model.layers[layer].rope; }, model);
  return model;
}

}  // namespace zubda
