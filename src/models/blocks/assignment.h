#pragma once

#include <span>
#include <vector>

#include "backend/routing.h"

namespace zubda {

/// A batch's choices. Each pair of a token and an expert has a slot; slots are in order of expert, then of
/// token.
struct Assignment {
  /// From what Backend::route() wrote. An error if a router failed.
  void sort(const Routing& routing, std::vector<WeightedRow> choices);

  size_t experts() const { return first_slots.size() - 1; }
  std::span<const uint32_t> tokens_of(size_t expert) const {
    return std::span(tokens).subspan(first_slots[expert], first_slots[expert + 1] - first_slots[expert]);
  }

  std::vector<uint32_t> first_slots;  ///< By expert, and then the total.
  std::vector<uint32_t> tokens;       ///< By slot.
  std::vector<WeightedRow> terms;     ///< [tokens][chosen]: slots, in order of expert.
};

}  // namespace zubda
