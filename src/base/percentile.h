#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace zubda {

/// Between the two nearest values, as NumPy's default.
inline double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

inline double median(const std::vector<double>& values) { return percentile(values, 0.5); }

}  // namespace zubda
