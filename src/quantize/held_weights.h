#pragma once

#include <mutex>

#include "memory/host_weights.h"
#include "models/loading/matrix_view.h"

namespace zubda {

/// The matrices of one step of the work. What does not fit is made again, a run at a time, whenever it is
/// used.
class HeldWeights final : public WeightSource {
 public:
  explicit HeldWeights(ThreadPool& pool) : pool_(pool), list_(this), slots_(slots_for(pool.size())) {}

  /// Each thread borrows from two runs at most.
  static size_t slots_for(size_t threads) { return 2 * threads + 1; }
  /// What making a run of a transpose takes on one thread, with the run.
  static uint64_t transposing_bytes(const MatrixView& view);

  HostWeights& list() { return list_; }
  /// The transpose of a view, in 8 bits.
  Matrix add_transpose(const MatrixView& view);
  /// Loads as many as fit in `room`, in this order, and drops all others.
  void hold(std::span<const Matrix* const> matrices, uint64_t room);

  const std::byte* borrow(size_t run) override;
  void give_back(size_t run) override;
  bool is_pinned(const Matrix& matrix) const override {
    return matrix.all_runs([&](size_t run) { return !list_.loaded(run).empty(); });
  }

 private:
  struct Slot {
    size_t run = SIZE_MAX;
    size_t borrows = 0;
    uint64_t last_use = 0;
    std::mutex making;
    VirtualMemory room;
    const std::byte* bytes = nullptr;
  };

  ThreadPool& pool_;
  HostWeights list_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  std::vector<size_t> idle_workers_;
  uint64_t uses_ = 0;
};

}  // namespace zubda
