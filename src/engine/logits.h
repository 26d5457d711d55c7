#pragma once

#include <cstddef>
#include <span>

namespace zubda {

/// The index of the highest of finite logits; the first, if several tie.
size_t index_of_highest(std::span<const float> logits);

/// The logarithm of the sum of e^logit.
double log_partition(std::span<const float> logits);

/// The natural logarithm of a token's probability.
double log_probability(std::span<const float> logits, size_t token);

}  // namespace zubda
