#include "compare/statistics.h"

#include <cmath>
#include <numeric>

namespace zubda::compare {
namespace {

/// The 97.5th percentile of Student's t.
double student(size_t freedom) {
  constexpr double kFirst[] = {12.706, 4.303, 3.182, 2.776, 2.571};
  const auto count = static_cast<double>(freedom);
  return freedom <= std::size(kFirst) ? kFirst[freedom - 1]
                                      : 1.96 + (2.372 + (2.823 + 2.556 / count) / count) / count;
}

}  // namespace

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

Estimate estimate(std::span<const std::vector<double>> rounds,
                  FunctionRef<double(const std::vector<double>&)> statistic) {
  const auto without = [&](size_t left_out) {
    std::vector<double> values;
    for (size_t round = 0; round < rounds.size(); ++round) {
      if (round != left_out) values.insert(values.end(), rounds[round].begin(), rounds[round].end());
    }
    return statistic(values);
  };
  if (rounds.size() == 1) return {without(1)};
  std::vector<double> partial;
  for (size_t round = 0; round < rounds.size(); ++round) partial.push_back(without(round));
  const double centre = mean(partial);
  for (double& value : partial) value = (value - centre) * (value - centre);
  return {without(rounds.size()),
          student(rounds.size() - 1) * std::sqrt(mean(partial) * static_cast<double>(rounds.size() - 1))};
}

}  // namespace zubda::compare
