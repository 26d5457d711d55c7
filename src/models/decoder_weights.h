#pragma once

#include <vector>

#include "models/decoder_config.h"
#include "models/weight_loader.h"

namespace zubda {

struct Linear {
  Matrix matrix;
  Buffer bias;

  Projection into(Rows out) const { return {&matrix, bias, out, false}; }
  Projection onto(Rows out) const { return {&matrix, bias, out, true}; }
};

struct LayerWeights {
  RmsNorm attention_norm;
  Linear query;
  Linear key;
  Linear value;
  Linear attention_out;
  RmsNorm mlp_norm;
  Linear gate;
  Linear up;
  Linear down;
};

struct DecoderWeights {
  DecoderWeights(const DecoderConfig& config, WeightLoader& loader);

  Matrix embedding;
  std::vector<LayerWeights> layers;
  RmsNorm final_norm;
  Linear head;
};

}  // namespace zubda
