#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace zubda {

/// How a router's logits choose and weigh a token's experts.
struct Routing {
  size_t experts = 0;
  size_t experts_per_token = 0;
  bool sigmoid = false;     ///< Otherwise softmax.
  bool normalized = false;  ///< Whether the chosen weights add up to 1, before scaling.
  float scale = 1;
  /// Experts are chosen only from the best groups, which are judged by their two best members.
  size_t groups = 1;
  size_t chosen_groups = 1;
};

struct WeightedRow {
  uint32_t row;
  float weight;
};

/// Appends one token's experts, in order of number, with their weights. `bias` is empty, or shifts the choice
/// without changing the weights. Of equal scores, the lower-numbered expert wins. If a score is not finite,
/// the first experts are chosen, with NaN as their weights.
void route_token(const Routing& routing, std::span<const float> logits, std::span<const float> bias,
                 std::vector<WeightedRow>& terms);

}  // namespace zubda
