#include "models/families/common_fields.h"

namespace zubda {

DecoderConfig read_llama(const JsonField& config) {
  DecoderConfig model = read_common_fields(config, {});
  read_attention_bias(config, model);
  model.mlp_bias = config["mlp_bias"].boolean_or(false);
  return model;
}

}  // namespace zubda
