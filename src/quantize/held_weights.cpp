#include "quantize/held_weights.h"

#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "quantize/training/dense.h"

namespace zubda {
namespace {

/// Each run of a transpose reads the whole matrix, so there are few.
RunLayout transposed_layout(const MatrixView& view) {
  constexpr size_t kMostRuns = 16;
  const RunLayout usual(kQuantizedType, view.columns, view.rows);
  return {usual.type, usual.rows, usual.columns,
          std::max(usual.panels_per_run, divide_up(usual.panels(), kMostRuns))};
}

}  // namespace

uint64_t HeldWeights::transposing_bytes(const MatrixView& view) {
  return (sizeof(float) + 2) * transposed_layout(view).max_run_bytes(0);
}

Matrix HeldWeights::add_transpose(const MatrixView& view) {
  const RunLayout layout = transposed_layout(view);
  const auto make = [=](const RunRequest& request) {
    const size_t first = request.run * layout.panels_per_run * kPanelRows;
    const size_t count = std::min(layout.panels_per_run * kPanelRows, view.columns - first);
    std::vector<float> values(count * view.rows);
    const View strip = {values.data(), count, view.rows, view.rows};
    MatrixReader reader;
    for (size_t row = 0; row < view.rows; row += kPanelRows) {
      const size_t rows = std::min(kPanelRows, view.rows - row);
      const View panel = {reader.read_floats(view, row, rows), rows, view.columns, view.columns};
      copy(panel.some_columns(first, count).transposed(), strip.some_columns(row, rows));
    }
    const auto read_rows = [&](size_t row, size_t /*count*/) {
      return std::as_bytes(strip.row(row - first)).data();
    };
    return std::span<const std::byte>(
        request.room, encode_run(layout, request.run, format_of(FormatId::kQ8), read_rows, request.room));
  };
  return list_.add(layout, {view.name(), false, [](size_t /*run*/) { return Extent(); }, make});
}

void HeldWeights::hold(std::span<const Matrix* const> matrices, uint64_t room) {
  slots_ = std::vector<Slot>(slots_.size());
  idle_workers_.resize(pool_.size());
  std::iota(idle_workers_.begin(), idle_workers_.end(), 0);
  std::vector<size_t> runs;
  std::set<size_t> taken;
  for (const Matrix* matrix : matrices) {
    if (matrix->rows == 0 || !taken.insert(matrix->first_run).second) continue;
    for (size_t run = matrix->first_run; run < matrix->first_run + matrix->layout.runs(); ++run) {
      const RunTable& table = list_.table();
      const size_t bytes = table.entry_of(run).origin.stored ? table.usual_bytes(run) : table.most_bytes(run);
      if (bytes > room) continue;
      room -= bytes;
      runs.push_back(run);
    }
  }
  list_.load_runs(pool_, runs);
}

const std::byte* HeldWeights::borrow(size_t run) {
  if (const auto loaded = list_.loaded(run); !loaded.empty()) return loaded.data();
  std::unique_lock lock(mutex_);
  Slot& slot = *std::ranges::min_element(slots_, {}, [&](const Slot& one) {
    return std::tuple(one.run != run, one.borrows != 0, one.last_use);
  });
  if (slot.run != run && slot.borrows != 0) fail("more runs are borrowed than there are slots");
  if (std::exchange(slot.run, run) != run) slot.bytes = nullptr;
  ++slot.borrows;
  slot.last_use = ++uses_;
  if (idle_workers_.empty()) fail("the weights could not be read");  // After another thread's error.
  const size_t worker = idle_workers_.back();
  idle_workers_.pop_back();
  lock.unlock();
  const std::lock_guard making(slot.making);
  if (slot.bytes == nullptr)
    slot.bytes = list_.table()
                     .make({run, worker, slot.room.at_least<std::byte>(list_.table().most_bytes(run)), {}})
                     .data();
  lock.lock();
  idle_workers_.push_back(worker);
  return slot.bytes;
}

void HeldWeights::give_back(size_t run) {
  if (!list_.loaded(run).empty()) return;
  const std::lock_guard lock(mutex_);
  --std::ranges::find(slots_, run, &Slot::run)->borrows;
}

}  // namespace zubda
