#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace zubda {

/// How a router's logits choose and weigh a token's experts.
struct Routing {
  size_t experts = 0;
  size_t chosen = 0;
  bool sigmoid = false;     ///< Otherwise softmax.
  bool normalized = false;  ///< Whether the chosen weights add up to 1, before scaling.
  float scale = 1;
  /// Experts are chosen only from the best groups, which are judged by their two best members.
  size_t groups = 1;
  size_t chosen_groups = 1;
};

/// A batch's choices. Each pair of a token and an expert has a slot; slots are in order of expert, then of
/// token.
struct Assignment {
  /// `logits` is [tokens][stride]. `bias` is empty, or shifts the choice without changing the weights.
  /// Of equal scores, the lower-numbered expert wins.
  void choose(const Routing& routing, std::span<const float> logits, size_t stride,
              std::span<const float> bias);

  size_t experts() const { return first_slots.size() - 1; }
  std::span<const uint32_t> tokens_of(size_t expert) const {
    return std::span(tokens).subspan(first_slots[expert], first_slots[expert + 1] - first_slots[expert]);
  }

  std::vector<uint32_t> first_slots;  ///< By expert, and then the total.
  std::vector<uint32_t> tokens;       ///< By slot.
  std::vector<WeightedRow> terms;     ///< [tokens][chosen]: slots, in order of expert.
};

}  // namespace zubda
