#include "engine/sequence.h"

#include <algorithm>

namespace zubda {

void Sequence::truncate(size_t length) {
  tokens_.resize(std::min(length, tokens_.size()));
  for (const auto& layer : state_) layer->truncate(tokens_.size());
}

Sequence Sequence::share_prefix(size_t length) const {
  Sequence prefix;
  const auto shared = tokens().first(std::min(length, tokens_.size()));
  prefix.tokens_.assign(shared.begin(), shared.end());
  for (const auto& layer : state_) prefix.state_.push_back(layer->share_prefix(shared.size()));
  return prefix;
}

}  // namespace zubda
