#include "text/tokenizer/merger.h"

#include <algorithm>
#include <functional>

namespace zubda::tokenization {

void Merger::add(TokenId id) {
  const auto position = static_cast<uint32_t>(symbols_.size());
  if (position > 0) symbols_.back().next = position;
  symbols_.push_back({id, position > 0 ? position - 1 : kNowhere, kNowhere, kNoMerge});
}

void Merger::flush(std::vector<TokenId>& out) {
  if (symbols_.empty()) return;
  const bool is_long = symbols_.size() > table_.size();
  first_bucket_ = is_long ? 0 : kNoMerge;
  if (is_long) buckets_.resize(table_.size());
  for (uint32_t position = 0; position + 1 < symbols_.size(); ++position) propose(position);
  if (is_long) {
    drain_buckets();
  } else {
    drain_heap();
  }
  for (uint32_t at = 0; at != kNowhere; at = symbols_[at].next) out.push_back(symbols_[at].id);
  symbols_.clear();
}

void Merger::propose(uint32_t position) {
  Symbol& symbol = symbols_[position];
  symbol.rank = symbol.next == kNowhere ? kNoMerge : table_.rank(symbol.id, symbols_[symbol.next].id);
  if (symbol.rank == kNoMerge) return;
  if (symbol.rank >= first_bucket_) {
    buckets_[symbol.rank].push_back(position);
  } else {
    heap_.push_back(uint64_t{symbol.rank} << 32 | position);
    std::ranges::push_heap(heap_, std::greater());
  }
}

void Merger::merge(Rank rank, uint32_t position) {
  Symbol& left = symbols_[position];
  if (left.rank != rank) return;
  Symbol& right = symbols_[left.next];
  right.rank = kNoMerge;
  left.id = table_.result(rank, left.id, right.id);
  left.next = right.next;
  if (left.next != kNowhere) symbols_[left.next].previous = position;
  if (left.previous != kNowhere) propose(left.previous);
  propose(position);
}

void Merger::drain_heap() {
  while (!heap_.empty()) {
    std::ranges::pop_heap(heap_, std::greater());
    const uint64_t candidate = heap_.back();
    heap_.pop_back();
    merge(candidate >> 32, static_cast<uint32_t>(candidate));
  }
}

void Merger::drain_buckets() {
  for (Rank rank = 0; rank < buckets_.size(); ++rank) {
    first_bucket_ = rank + 1;
    std::vector<uint32_t> positions;
    positions.swap(buckets_[rank]);
    if (!std::ranges::is_sorted(positions)) std::ranges::stable_sort(positions);
    for (const uint32_t position : positions) {
      merge(rank, position);
      drain_heap();  // A new token cannot be part of its own merge, so all of these have lower ranks.
    }
  }
}

}  // namespace zubda::tokenization
