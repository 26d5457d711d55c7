#include "models/decoder.h"

#include "models/state/kv_cache.h"

namespace zubda {
namespace {

KvLayout layout_for(const DecoderConfig& config, KvType type) {
  if (const auto& latent = config.latent)
    return {type, 1, latent->rank + latent->qk_rope_head_dim, latent->rank, true};
  return {type, config.kv_heads, config.head_dim, config.head_dim};
}

}  // namespace

Decoder::Decoder(DecoderConfig config, WeightLoader& loader, Backend& backend, KvType kv_type)
    : config_(std::move(config)),
      weights_(config_, loader),
      kv_layout_(layout_for(config_, kv_type)),
      backend_(backend),
      pages_(backend, kv_layout_.page_bytes()) {}

size_t Decoder::short_context() const {
  size_t length = SIZE_MAX;
  for (const Rope& rope : config_.ropes) length = std::min(length, rope.short_context());
  return length;
}

SequenceState Decoder::new_state() {
  SequenceState state;
  for (const LayerConfig& layer : config_.layers)
    state.push_back(std::make_unique<KvCache>(backend_, pages_, kv_layout_, layer.window));
  return state;
}

size_t Decoder::most_pages(size_t length, size_t batch) const {
  size_t pages = 0;
  for (const LayerConfig& layer : config_.layers) pages += KvCache::most_pages(layer.window, length, batch);
  return pages;
}

uint64_t Decoder::state_bytes_at(size_t position) const {
  uint64_t positions = 0;
  for (const LayerConfig& layer : config_.layers)
    positions += layer.window == 0 ? position + 1 : std::min(position + 1, layer.window);
  return positions * kv_layout_.position_bytes();
}

}  // namespace zubda
