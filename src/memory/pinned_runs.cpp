#include "memory/pinned_runs.h"

#include "base/interrupt.h"
#include "base/progress.h"

namespace zubda {

uint64_t PinnedRuns::wanted_bytes() const {
  uint64_t total = bytes();
  for (const size_t run : order_) total += pinned_[run].empty() ? table_.usual_bytes(run) : 0;
  return total;
}

void PinnedRuns::shrink_to(uint64_t bytes) {
  const uint64_t limit = VirtualMemory::usable_within(bytes);
  for (; this->bytes() > limit; stack_.pop_back()) pinned_[stack_.back().run] = {};
  memory_.release_from(VirtualMemory::footprint(this->bytes()));
}

void PinnedRuns::grow_to(uint64_t bytes, DiskTier& disk, ThreadPool& pool) {
  const uint64_t limit = VirtualMemory::usable_within(std::min<uint64_t>(bytes, memory_.size()));
  std::vector<size_t> chosen;
  // A forecast may be too high, so the room that one round leaves gets another.
  for (size_t before = SIZE_MAX; before != stack_.size(); chosen.clear()) {
    before = stack_.size();
    uint64_t forecast = 0;
    for (const size_t run : order_) {
      if (!pinned_[run].empty()) continue;
      if (this->bytes() + forecast + table_.usual_bytes(run) > limit) break;
      forecast += table_.usual_bytes(run);
      chosen.push_back(run);
    }
    Progress progress("Loading", forecast);
    std::mutex mutex;
    pool.run_in_order(chosen.size(), [&](size_t task, size_t /*thread*/) {
      throw_if_interrupted();
      disk.load(chosen[task], [&](std::span<const std::byte> run) {
        std::unique_lock lock(mutex);
        std::byte* home = memory_.data() + this->bytes();
        if (this->bytes() + run.size() > limit) return;
        stack_.push_back({chosen[task], this->bytes() + run.size()});
        lock.unlock();
        std::memcpy(home, run.data(), run.size());
        pinned_[chosen[task]] = {home, run.size()};
      });
      progress.advance(table_.usual_bytes(chosen[task]));
    });
  }
}

}  // namespace zubda
