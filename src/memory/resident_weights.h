#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/weights.h"
#include "base/thread_pool.h"
#include "base/virtual_memory.h"

namespace zubda {

/// Weights that stay in host memory.
class ResidentWeights final : public WeightSource {
 public:
  /// Gives a matrix's run, either written to `room`, which holds its max_run_bytes(), or from memory that
  /// lasts. Called on any thread of the pool.
  using RunLoader = std::function<std::span<const std::byte>(size_t run, size_t thread, std::byte* room)>;

  /// Notes a matrix, for load() to fill.
  Matrix add(const RunLayout& layout, RunLoader loader);
  /// Loads the matrices that are `wanted`, and drops those that were loaded before.
  void load(ThreadPool& pool, FunctionRef<bool(const Matrix&)> wanted);

  uint64_t bytes() const;
  uint64_t bytes_of(const Matrix& matrix) const;

  const std::byte* borrow(size_t run) override { return runs_[run].data(); }
  void give_back(size_t /*run*/) override {}
  void announce(const Matrix& /*matrix*/) override {}

 private:
  struct Pending {
    Matrix matrix;
    RunLoader loader;
  };

  std::vector<Pending> pending_;
  std::vector<std::span<const std::byte>> runs_;
  std::vector<VirtualMemory> slabs_;
};

}  // namespace zubda
