#pragma once

#include <numbers>

#include "base/portable_math.h"

namespace zubda {

/// Shannon entropy, in bits per symbol, of a range of counts.
template <typename Counts>
double entropy_of(const Counts& counts) {
  double total = 0;
  double sum = 0;
  for (const auto count : counts) {
    const auto weight = static_cast<double>(count);
    total += weight;
    if (count > 1) sum += weight * portable::log(weight);
  }
  const double nats = total == 0 ? 0 : portable::log(total) - sum / total;
  return nats > 1e-12 ? nats * std::numbers::log2e : 0;
}

}  // namespace zubda
