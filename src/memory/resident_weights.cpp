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
  Matrix matrix(this, runs_.size(), layout);
  matrix.number = pending_.size();
  runs_.resize(runs_.size() + layout.runs());
  pending_.push_back({matrix, std::move(loader)});
  return matrix;
}

void ResidentWeights::load(ThreadPool& pool, FunctionRef<bool(const Matrix&)> wanted) {
  slabs_.clear();
  runs_.assign(runs_.size(), {});
  uint64_t most_bytes = 0;
  std::vector<std::pair<const Pending*, size_t>> tasks;
  for (const Pending& pending : pending_) {
    if (!wanted(pending.matrix)) continue;
    for (size_t run = 0; run < pending.matrix.layout.runs(); ++run) {
      most_bytes += pending.matrix.layout.max_run_bytes(run);
      tasks.emplace_back(&pending, run);
    }
  }

  // A run's length is known only once it is written, so each thread writes straight into slabs of its own.
  // Their unused ends are never touched, and take no memory.
  constexpr uint64_t kSlabBytes = 512 << 20;
  std::vector<std::span<std::byte>> unused(pool.size());
  std::mutex slabs_mutex;
  Progress progress("Loading", most_bytes);
  const uint64_t available = available_memory_bytes().value_or(UINT64_MAX);
  std::atomic<uint64_t> filled = 0;

  pool.run(tasks.size(), [&](size_t task, size_t thread) {
    throw_if_interrupted();
    const Pending& pending = *tasks[task].first;
    const size_t run = tasks[task].second;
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
    const std::span<const std::byte> bytes = pending.loader(run, thread, free.data());
    runs_[pending.matrix.first_run + run] = bytes;
    if (bytes.data() == free.data()) free = free.subspan(bytes.size());
    filled += bytes.size();
    progress.advance(room);
  });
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
