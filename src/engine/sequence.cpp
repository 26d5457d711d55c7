#include "engine/sequence.h"

#include <algorithm>

namespace zubda {

size_t Sequence::reachable(size_t length) const {
  length = std::min(length, tokens_.size());
  return std::ranges::all_of(state_, [&](const auto& layer) { return layer->can_return_to(length); }) ? length
                                                                                                      : 0;
}

size_t Sequence::common_length(std::span<const TokenId> other) const {
  if (!suits(other.size() + 1)) return 0;
  return reachable(std::ranges::mismatch(tokens_, other).in1 - tokens_.begin());
}

size_t Sequence::pages_to_extend(size_t count) const {
  size_t pages = 0;
  for (const auto& layer : state_) pages += layer->pages_to_extend(count);
  return pages;
}

void Sequence::truncate(size_t length) {
  tokens_.resize(reachable(length));
  for (const auto& layer : state_) layer->truncate(tokens_.size());
  if (twin_) twin_->truncate(tokens_.size());
}

Sequence Sequence::share_prefix(size_t length) const {
  Sequence prefix;
  prefix.short_context_ = short_context_;
  prefix.is_long_ = is_long_;
  const auto shared = tokens().first(reachable(length));
  prefix.tokens_.assign(shared.begin(), shared.end());
  for (const auto& layer : state_) prefix.state_.push_back(layer->share_prefix(shared.size()));
  if (twin_) prefix.twin_ = twin_->share_prefix(shared.size());
  return prefix;
}

}  // namespace zubda
