#include "models/state/fixed_state.h"

#include <algorithm>

#include "base/error.h"

namespace zubda {

StateBytes FixedState::bytes_to_extend(size_t count) const {
  const bool frees_one = std::ranges::any_of(snapshots_, [&](const Snapshot& old) {
    return &old != &snapshots_.back() && !old.is_checkpoint && old.page.use_count() == 1;
  });
  return pool_.bytes_of(count != 0 && !frees_one ? 1 : 0);
}

void FixedState::extend(size_t count) {
  const size_t length = restorable(SIZE_MAX);
  std::erase_if(snapshots_, [&](const Snapshot& old) { return old.length != length && !old.is_checkpoint; });
  buffers_[0] = snapshots_.empty() ? Buffer() : *snapshots_.back().page;
  buffers_[1] = *snapshots_.emplace_back(Snapshot{length + count, pool_.take()}).page;
}

void FixedState::extend_further(size_t count) {
  snapshots_.back().length += count;
  buffers_[0] = buffers_[1];
}

void FixedState::checkpoint() {
  if (snapshots_.empty()) return;
  snapshots_.back().is_checkpoint = true;
  if (std::cmp_greater(std::ranges::count(snapshots_, true, &Snapshot::is_checkpoint), kMostCheckpoints))
    snapshots_.erase(std::ranges::find(snapshots_, true, &Snapshot::is_checkpoint));
}

size_t FixedState::restorable(size_t length) const {
  const auto later = std::ranges::upper_bound(snapshots_, length, {}, &Snapshot::length);
  return later == snapshots_.begin() ? 0 : std::prev(later)->length;
}

void FixedState::truncate(size_t length) {
  std::erase_if(snapshots_, [&](const Snapshot& snapshot) { return snapshot.length > length; });
}

std::unique_ptr<LayerState> FixedState::share_prefix(size_t length) const {
  auto prefix = std::make_unique<FixedState>(*this);
  prefix->truncate(length);
  return prefix;
}

std::vector<std::byte> FixedState::export_range(size_t /*begin*/, size_t end) const {
  const auto found = std::ranges::find(snapshots_, end, &Snapshot::length);
  if (found == snapshots_.end()) fail("a recurrent state has no checkpoint at position {} to export", end);
  std::vector<std::byte> bytes(sizeof(uint64_t) + found->page->bytes);
  store<uint64_t>(bytes.data(), end);
  backend_.read(*found->page, std::span(bytes).subspan(sizeof(uint64_t)));
  return bytes;
}

void FixedState::append_exported(std::span<const std::byte> bytes) {
  if (bytes.size() != sizeof(uint64_t) + pool_.page_bytes() ||
      load<uint64_t>(bytes.data()) <= restorable(SIZE_MAX))
    fail("{} bytes are not a later recurrent state of {}", bytes.size(), pool_.page_bytes());
  extend(load<uint64_t>(bytes.data()) - restorable(SIZE_MAX));
  backend_.write(bytes.subspan(sizeof(uint64_t)), buffers_[1]);
}

}  // namespace zubda
