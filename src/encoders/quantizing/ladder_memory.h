#pragma once

#include "encoders/quantizing/statistics.h"
#include "encoders/running/model.h"

namespace zubda::encoders {

/// What the ladder takes at least, with what the process holds now.
struct LadderMemory {
  /// What one thread may take to decode a picture or to tokenize a text, however small the budget.
  static constexpr uint64_t kLeastToPrepare = 32 << 20;

  LadderMemory(const Model& model, size_t items, const Machine& machine);

  uint64_t preparing;
  uint64_t rounding;  ///< With no weights held.
  uint64_t training;
};

}  // namespace zubda::encoders
