#pragma once

#include "quantize/allocation.h"
#include "quantize/calibration.h"
#include "quantize/rounded_matrix.h"
#include "store/packed/quantized_file.h"

namespace zubda {

/// Runs that are rounded at a time, so that a large matrix is never held whole.
constexpr size_t runs_at_once(size_t threads) { return 4 * threads; }

/// What a quantized model is made from.
struct Ingredients {
  /// At least what the file takes beside Allocation::bytes.
  uint64_t other_bytes() const;
  std::vector<Sensitivity> sensitivities() const;
  /// For a file of at most so many bytes.
  Allocation allocate_within(uint64_t bytes) const;
  SiteRounder rounder_for(size_t site) const;

  /// A writer that knows the file's tensors.
  QuantizedFileWriter writer_for(const Allocation& allocation) const;
  RunLayout layout_in(const Allocation& allocation, size_t matrix) const;
  /// Gives a matrix's runs in order. With no formats, they are the exact ones.
  void round_runs(size_t matrix, std::span<const quant::Codebook* const> books, const SiteRounder& rounder,
                  FunctionRef<void(std::span<const std::byte> run)> take) const;

  /// Writes the weights file, and returns its length. `trained` may give a matrix, to be taken instead of
  /// rounding it.
  uint64_t write(const Allocation& allocation, const Path& path,
                 FunctionRef<std::optional<RoundedMatrix>(size_t matrix)> trained) const;

  const LayeredModel& model;
  const Inventory& inventory;
  const Algebra& algebra;
  const Statistics* statistics;  ///< Null for dynamic quantization.
};

}  // namespace zubda
