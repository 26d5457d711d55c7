#pragma once

#include "encoders/running/model.h"

namespace zubda::encoders {

struct ItemSet {
  std::vector<Item> items;
  std::vector<size_t> labels;  ///< One for each, or none.
};

/// A user's examples, in three sets that share no item, even where the examples repeat.
struct Split {
  static constexpr size_t kFewestItems = 10;

  /// The same examples give the same sets. Names every example that cannot be used, and then fails.
  static Split of(const Model& model, const Path& data, ThreadPool& pool);

  ItemSet check;
  ItemSet calibration;
  ItemSet training;
  uint64_t fingerprint = 0;
};

}  // namespace zubda::encoders
