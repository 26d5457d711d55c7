#pragma once

#include "backend/cpu/kernel_table.h"
#include "base/thread_pool.h"
#include "quantize/training/dense.h"

namespace zubda {

enum class Update { kSet, kAdd, kSubtract };

/// Dense linear algebra on the engine's own kernels, rather than a BLAS, so that its bits do not depend on
/// the CPU or the thread count.
struct Algebra {
  /// c = a b, or added or subtracted. `c` has a column step of 1.
  void multiply(const View& a, const View& b, const View& c, Update update) const;
  /// The same on this thread alone, for use inside a task.
  void multiply_here(const View& a, const View& b, const View& c, Update update) const;
  /// Adds the transpose of `x` times `x` to the lower triangle of `sums`. Some of the rest changes too.
  void add_products(const View& x, const View& sums) const;
  /// The same in 8 bits, four times as fast, with each row of `x` multiplied by its factor first. The rows of
  /// `sums` are padded as in Dense.
  void add_rounded_products(const View& x, std::span<const float> factors, const View& sums) const;
  /// Replaces the lower triangle of a positive definite matrix by C, where the matrix is C times its
  /// transpose.
  void factor(const View& matrix) const;

  /// Shares out work on single rows.
  void for_each_row(size_t rows, FunctionRef<void(size_t row)> visit) const;
  /// The sum of squares in each row.
  std::vector<float> energies(const View& rows) const;

  const cpu::KernelTable& kernels;
  ThreadPool& pool;
};

void mirror_lower_triangle(const View& matrix);

}  // namespace zubda
