#pragma once

#include <vector>

#include "models/decoder_config.h"
#include "models/loading/weight_loader.h"

// Parts that a family lacks are empty.

namespace zubda {

/// Latent attention never expands its cache. A head's key expansion is applied to its query instead,
/// transposed, and its value expansion to the attention's result.
struct LatentWeights {
  Linear query_down;
  Norm query_norm;
  Linear down;  ///< To the latent, then the turned part of the key.
  Norm norm;
  std::vector<Linear> key_up;    ///< By head: [rank][still width].
  std::vector<Linear> value_up;  ///< By head: [value width][rank].
};

struct AttentionWeights {
  /// In the order of use.
  std::vector<const Linear*> linears() const;

  Norm norm;
  Linear query;
  Linear key;
  Linear value;
  Norm query_norm;
  Norm key_norm;
  LatentWeights latent;
  Linear out;
  Norm out_norm;
};

struct FeedForwardWeights {
  Norm norm;
  Mlp dense;  ///< Beside experts, these are the shared ones.
  Linear router;
  Buffer choice_bias;
  std::vector<Mlp> experts;  ///< Absent ones are empty.
  Norm out_norm;
};

struct LayerWeights {
  AttentionWeights attention;
  FeedForwardWeights feed_forward;
};

struct DecoderWeights {
  DecoderWeights(const DecoderConfig& config, WeightLoader& loader);
  /// What every batch multiplies, in order. Without logits it ends at the last layer's attention.
  std::vector<Use> dense_uses(bool with_logits) const;

  Matrix embedding;
  Matrix positions;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Linear head;
};

}  // namespace zubda
