#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/names.h"

namespace zubda::parallel {

enum class Strategy { kNone, kMaxUtil, kCumUtil, kDiffPeak, kWave, kAuto };
inline const Names<Strategy> kStrategyNames = {
    {Strategy::kNone, "none"},         {Strategy::kMaxUtil, "maxutil"}, {Strategy::kCumUtil, "cumutil"},
    {Strategy::kDiffPeak, "diffpeak"}, {Strategy::kWave, "wave"},       {Strategy::kAuto, "auto"}};

constexpr size_t kMaxMicroBatches = 64;
/// maxutil tries every subset.
constexpr size_t kMaxSearchedMicroBatches = 16;

/// Assignments of a token to an expert, by rank.
using Load = std::vector<uint32_t>;

/// A micro-batch whose tokens have been routed, and which waits for its experts.
struct Ready {
  Load load;
  size_t layer = 0;   ///< Among those with experts.
  size_t waited = 0;  ///< Steps that it has been left out of.
};

/// Which of the ready micro-batches the next step runs, as rising places in `ready`. Every rank finds the
/// same, since only integers are compared.
std::vector<size_t> choose_step(Strategy strategy, std::span<const Ready> ready, size_t minimum);

/// What steps have cost, in assignments.
struct Tally {
  explicit Tally(size_t ranks) : busy(ranks) {}

  void add_step(const Load& load);
  /// The share of the ranks' time that was spent waiting for the busiest: a ratio of totals.
  double under_utilization() const;

  std::vector<uint64_t> busy;  ///< By rank.
  uint64_t peaks = 0;          ///< The sum of each step's highest load.
  uint64_t steps = 0;
};

}  // namespace zubda::parallel
