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
  /// `room_for` is told how many will be held, and gives the memory for preparing them.
  static Split of(const Model& model, const Path& data, ThreadPool& pool,
                  FunctionRef<uint64_t(size_t items)> room_for);

  ItemSet check;
  ItemSet calibration;
  ItemSet training;
  uint64_t fingerprint = 0;
};

}  // namespace zubda::encoders
