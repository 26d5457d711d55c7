#pragma once

#include <vector>

#include "models/blocks/block.h"
#include "models/decoder_config.h"
#include "models/loading/weight_loader.h"

namespace zubda {

/// A decoder is its embedding, a list of blocks, and its head. `config` must outlive it.
struct DecoderWeights {
  DecoderWeights(const DecoderConfig& config, WeightLoader& loader, KvType kv_type);
  /// Those of a layer's blocks, in the order of use.
  std::vector<MatrixGroup> matrices_of(size_t layer) const;

  Matrix embedding;
  Matrix positions;  ///< Empty unless they are learned.
  std::vector<std::unique_ptr<Block>> blocks;
  Norm final_norm;
  Linear head;
};

}  // namespace zubda
