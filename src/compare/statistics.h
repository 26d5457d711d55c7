#pragma once

#include "base/function_ref.h"
#include "compare/results.h"

namespace zubda::compare {

double mean(const std::vector<double>& values);

/// A statistic of all rounds' values together. Its interval is Student's, on the jackknife's error over
/// rounds, since the values of one round are alike.
Estimate estimate(std::span<const std::vector<double>> rounds,
                  FunctionRef<double(const std::vector<double>&)> statistic);

}  // namespace zubda::compare
