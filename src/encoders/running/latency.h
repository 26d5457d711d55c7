#pragma once

#include "encoders/running/runner.h"

namespace zubda::encoders {

constexpr size_t kUsualTimedTokens = 128;

/// The seconds of each of `repeats` runs of all the items through the whole graph.
std::vector<double> time_runs(Runner& runner, std::span<const Item> items, size_t repeats);

}  // namespace zubda::encoders
