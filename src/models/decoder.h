#pragma once

#include <memory>
#include <vector>

#include "memory/page_pool.h"
#include "models/decoder_weights.h"
#include "models/layer_state.h"

namespace zubda {

/// One state for each layer.
using SequenceState = std::vector<std::unique_ptr<LayerState>>;

/// A decoder on a back end: its description, its weights, and the source of its sequences' states.
class Decoder {
 public:
  Decoder(DecoderConfig config, WeightLoader& loader, Backend& backend, Arena& arena, KvType kv_type,
          size_t context);

  const DecoderConfig& config() const { return config_; }
  const DecoderWeights& weights() const { return weights_; }
  const KvLayout& kv_layout() const { return kv_layout_; }
  size_t pages_in_use() const { return pages_.pages_in_use(); }
  Backend& backend() const { return backend_; }

  /// Must not outlive the decoder.
  SequenceState new_state();
  /// The state that a token at `position` reads.
  uint64_t state_bytes_at(size_t position) const;

 private:
  DecoderConfig config_;
  DecoderWeights weights_;
  KvLayout kv_layout_;
  Backend& backend_;
  PagePool pages_;
};

}  // namespace zubda
