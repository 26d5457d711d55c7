#pragma once

#include "quantize/allocation.h"
#include "quantize/calibration.h"
#include "quantize/rounded_matrix.h"

namespace zubda {

/// What a quantized model is made from.
struct Ingredients {
  /// At least what the file takes beside Allocation::bytes.
  uint64_t other_bytes() const;
  SiteRounder rounder_for(size_t site) const;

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
