#pragma once

#include <memory>
#include <vector>

#include "memory/page_pool.h"
#include "models/decoder_weights.h"
#include "models/state/layer_state.h"

namespace zubda {

/// One state for each layer.
using SequenceState = std::vector<std::unique_ptr<LayerState>>;

/// A decoder on a back end: its description, its weights, and the source of its sequences' states.
class Decoder {
 public:
  Decoder(DecoderConfig config, WeightLoader& loader, Backend& backend, KvType kv_type);

  const DecoderConfig& config() const { return config_; }
  const DecoderWeights& weights() const { return weights_; }
  const KvLayout& kv_layout() const { return kv_layout_; }
  PagePool& pages() { return pages_; }
  const PagePool& pages() const { return pages_; }
  Backend& backend() const { return backend_; }

  /// A longer sequence takes LongRoPE's long factors at all its positions. SIZE_MAX for other models.
  size_t short_context() const;

  /// Must not outlive the decoder.
  SequenceState new_state();
  /// The most pages that a sequence holds on its way to `length` tokens, in steps of `batch`.
  size_t most_pages(size_t length, size_t batch) const;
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
