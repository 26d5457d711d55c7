#include "models/blocks/assignment.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace zubda {

void Assignment::sort(const Routing& routing, std::vector<WeightedRow> choices) {
  terms = std::move(choices);
  if (std::ranges::any_of(terms, [](const WeightedRow& term) { return std::isnan(term.weight); }))
    fail(
        "a router gave NaN or infinite scores: the weights are damaged, or keys or values overflow F16; try "
        "--kv f32");
  first_slots.assign(routing.experts + 1, 0);
  for (const WeightedRow& term : terms) ++first_slots[term.row + 1];
  std::partial_sum(first_slots.begin(), first_slots.end(), first_slots.begin());
  std::vector<uint32_t> next_slots = first_slots;
  tokens.resize(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i].row = next_slots[terms[i].row]++;
    tokens[terms[i].row] = i / routing.experts_per_token;
  }
}

}  // namespace zubda
