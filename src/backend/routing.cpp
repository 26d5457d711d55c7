#include "backend/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/portable_math.h"

namespace zubda {
namespace {

/// Narrows `candidates` to the `count` with the highest scores, in rising order of number.
void keep_best(std::vector<uint32_t>& candidates, std::span<const double> scores, size_t count) {
  const auto better = [&](uint32_t a, uint32_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  };
  std::ranges::nth_element(candidates, candidates.begin() + static_cast<ptrdiff_t>(count) - 1, better);
  candidates.resize(count);
  std::ranges::sort(candidates);
}

std::vector<uint32_t> numbers_below(size_t count) {
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::vector<uint32_t> experts_in_best_groups(const Routing& routing, std::span<const double> scores) {
  std::vector<uint32_t> experts = numbers_below(routing.experts);
  if (routing.chosen_groups == routing.groups) return experts;
  const size_t size = routing.experts / routing.groups;
  std::vector<double> group_scores;
  for (size_t group = 0; group < routing.groups; ++group) {
    std::vector<uint32_t> best = numbers_below(size);
    keep_best(best, scores.subspan(group * size), 2);
    group_scores.push_back(scores[group * size + best[0]] + scores[group * size + best[1]]);
  }
  std::vector<uint32_t> groups = numbers_below(routing.groups);
  keep_best(groups, group_scores, routing.chosen_groups);
  std::erase_if(experts, [&](uint32_t expert) { return !std::ranges::binary_search(groups, expert / size); });
  return experts;
}

}  // namespace

void route_token(const Routing& routing, std::span<const float> logits, std::span<const float> bias,
                 std::vector<WeightedRow>& terms) {
  const double peak = std::ranges::max(logits);
  const auto weight_of = [&](size_t expert) {
    return routing.sigmoid ? 1 / (1 + portable::exp(-logits[expert])) : portable::exp(logits[expert] - peak);
  };
  std::vector<double> scores(logits.begin(), logits.end());
  for (size_t expert = 0; expert < scores.size(); ++expert) {
    if (routing.sigmoid) scores[expert] = weight_of(expert) + (bias.empty() ? 0 : bias[expert]);
    if (std::isfinite(scores[expert])) continue;
    for (const uint32_t first : numbers_below(routing.experts_per_token)) terms.push_back({first, NAN});
    return;
  }
  std::vector<uint32_t> chosen = experts_in_best_groups(routing, scores);
  keep_best(chosen, scores, routing.experts_per_token);

  double total = routing.sigmoid && !routing.normalized ? 1 : 1e-20;
  if (routing.normalized) {
    for (const uint32_t expert : chosen) total += weight_of(expert);
  } else if (!routing.sigmoid) {
    for (size_t expert = 0; expert < logits.size(); ++expert) total += weight_of(expert);
  }
  for (const uint32_t expert : chosen)
    terms.push_back({expert, static_cast<float>(weight_of(expert) / total * routing.scale)});
}

}  // namespace zubda
