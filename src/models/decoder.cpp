#include "models/decoder.h"

#include <cmath>

#include "models/kv_cache.h"

namespace zubda {

Decoder::Decoder(DecoderConfig config, WeightLoader& loader, Backend& backend, Arena& arena, KvType kv_type)
    : config_(std::move(config)),
      weights_(config_, loader),
      attention_{.layout = {kv_type, config_.kv_heads, config_.head_width, config_.head_width},
                 .query_heads = config_.query_heads,
                 .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(config_.head_width)))},
      backend_(backend),
      pages_(arena, attention_.layout.page_bytes()) {}

SequenceState Decoder::new_state() {
  SequenceState state;
  while (state.size() < config_.layers)
    state.push_back(std::make_unique<KvCache>(backend_, pages_, attention_.layout));
  return state;
}

uint64_t Decoder::state_bytes_at(size_t position) const {
  return config_.layers * (position + 1) * attention_.layout.position_bytes();
}

}  // namespace zubda
