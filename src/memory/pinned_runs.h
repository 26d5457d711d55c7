#pragma once

#include "base/thread_pool.h"
#include "memory/disk_tier.h"

namespace zubda {

/// Runs that stay in RAM, stacked in order of worth, so that room is given up and taken back at the top.
class PinnedRuns {
 public:
  /// Keeps `pinned`, which is by run, up to date.
  PinnedRuns(const RunTable& table, std::vector<size_t> order, uint64_t most_bytes,
             std::span<std::span<const std::byte>> pinned)
      : table_(table), order_(std::move(order)), memory_(most_bytes), pinned_(pinned) {}

  /// Drops the runs that no longer fit.
  void shrink_to(uint64_t bytes);
  /// Loads more runs, while they fit.
  void grow_to(uint64_t bytes, DiskTier& disk, ThreadPool& pool);

  uint64_t bytes() const { return stack_.empty() ? 0 : stack_.back().end; }
  /// What they would take if all were pinned.
  uint64_t wanted_bytes() const;

 private:
  struct Stacked {
    size_t run;
    uint64_t end;
  };

  const RunTable& table_;
  std::vector<size_t> order_;
  VirtualMemory memory_;
  std::span<std::span<const std::byte>> pinned_;
  std::vector<Stacked> stack_;
};

}  // namespace zubda
