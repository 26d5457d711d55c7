#include "memory/resident_weights.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"

namespace zubda {

Matrix ResidentWeights::add(const RunLayout& layout, RunLoader loader) {
  const Matrix matrix(this, runs_.size(), layout);
  runs_.resize(runs_.size() + layout.runs());
  pending_.push_back({matrix, std::move(loader)});
  return matrix;
}

void ResidentWeights::load(ThreadPool& pool) {
  uint64_t most_bytes = 0;
  for (const Pending& pending : pending_) {
    for (size_t run = 0; run < pending.matrix.layout.runs(); ++run)
      most_bytes += pending.matrix.layout.max_run_bytes(run);
  }

  // A run's length is known only once it is written, so each thread writes straight into slabs of its own.
  // Their unused ends are never touched, and take no memory.
  constexpr uint64_t kSlabBytes = 512 << 20;
  std::vector<std::span<std::byte>> unused(pool.size());
  std::mutex slabs_mutex;
  Progress progress("Loading", most_bytes);
  const uint64_t available = available_memory_bytes().value_or(UINT64_MAX);
  std::atomic<uint64_t> filled = 0;

  pool.run(runs_.size(), [&](size_t number, size_t thread) {
    throw_if_interrupted();
    const Pending& pending = std::ranges::upper_bound(
        pending_, number, {}, [](const Pending& p) { return p.matrix.first_run; })[-1];
    const size_t run = number - pending.matrix.first_run;
    const size_t room = pending.matrix.layout.max_run_bytes(run);
    // Stops short of the kernel's out-of-memory kill, which would say nothing.
    if (filled > available - available / 16) {
      fail(
          "the weights do not fit in the {} of memory that is available; free some, or choose a smaller "
          "model",
          format_bytes(available));
    }
    std::span<std::byte>& free = unused[thread];
    if (free.size() < room) {
      const std::lock_guard lock(slabs_mutex);
      const VirtualMemory& slab =
          slabs_.emplace_back(std::max<size_t>(room, std::min(kSlabBytes, most_bytes / pool.size())));
      free = {slab.data(), slab.size()};
    }
    const size_t length = pending.loader(run, thread, free.data());
    runs_[number] = free.first(length);
    free = free.subspan(length);
    filled += length;
    progress.advance(room);
  });
  pending_.clear();
}

uint64_t ResidentWeights::bytes() const {
  uint64_t total = 0;
  for (const auto& run : runs_) total += run.size();
  return total;
}

uint64_t ResidentWeights::bytes_of(const Matrix& matrix) const {
  uint64_t total = 0;
  for (size_t run = 0; run < matrix.layout.runs(); ++run) total += runs_[matrix.first_run + run].size();
  return total == 0 ? 0 : total * matrix.panels() / matrix.layout.panels();
}

}  // namespace zubda
