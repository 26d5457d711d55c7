#include "engine/logits.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/portable_math.h"

namespace zubda {
namespace {

/// An integer in the same order as the floats. Compilers vectorise integer reductions, but not float ones.
int32_t rank_of(float value) {
  const auto bits = std::bit_cast<int32_t>(value + 0.0F);  // -0 becomes 0.
  return bits ^ (bits >> 31 & INT32_MAX);
}

}  // namespace

size_t index_of_highest(std::span<const float> logits) {
  constexpr size_t kBlock = 256;
  int32_t best = INT32_MIN;
  size_t index = 0;
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    int32_t highest = INT32_MIN;
    for (const float logit : logits.subspan(first, std::min(kBlock, logits.size() - first))) {
      highest = std::max(highest, rank_of(logit));
    }
    if (highest > best) {
      best = highest;
      index = first;
    }
  }
  while (rank_of(logits[index]) != best) ++index;
  return index;
}

double log_partition(std::span<const float> logits) {
  constexpr double kNegligible = -40;
  const double peak = logits[index_of_highest(logits)];
  double mass = 0;
  for (const float logit : logits) {
    if (logit - peak > kNegligible) mass += portable::exp(logit - peak);
  }
  return peak + portable::log(mass);
}

double log_probability(std::span<const float> logits, size_t token) {
  return logits[token] - log_partition(logits);
}

}  // namespace zubda
