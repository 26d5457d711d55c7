#pragma once

#include "engine/options.h"
#include "models/decoder.h"

namespace zubda {

/// A model on a back end, checked and complete but for its matrices' bytes.
struct Assembly {
  Assembly(ModelTensors model_tensors, const DecoderConfig& config, const EngineOptions& options);

  /// By matrix.
  std::vector<Role> roles() const;
  /// The share of such a matrix that decoding one token multiplies.
  double share_per_token(Role role) const;
  /// Null unless the weights lie in one file, ready for the kernels.
  const PackedFile* mappable_file() const;

  ModelTensors tensors;
  ThreadPool pool;
  std::unique_ptr<Backend> backend;
  Arena vectors;
  HostWeights weights;
  WeightLoader loader;
  Decoder decoder;
};

}  // namespace zubda
