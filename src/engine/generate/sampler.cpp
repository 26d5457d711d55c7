#include "engine/generate/sampler.h"

#include <algorithm>

#include "base/portable_math.h"
#include "engine/logits.h"

namespace zubda {
namespace {

/// Tokens e^-24 times as likely as the best are dropped unseen: a whole vocabulary of them weighs under 1e-5.
constexpr double kNegligible = -24;

/// A total order, so that the result does not depend on the library's sorting method.
constexpr auto kHeavierFirst = [](const auto& a, const auto& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
};

}  // namespace

thread_local std::vector<float> Sampler::penalized_;
thread_local std::vector<Sampler::Candidate> Sampler::candidates_;

TokenId Sampler::sample(std::span<const float> logits, std::span<const TokenId> history) {
  if (options_.repeat_penalty != 1) {
    const auto penalty = static_cast<float>(options_.repeat_penalty);
    penalized_.assign(logits.begin(), logits.end());
    for (const TokenId token : history) {
      penalized_[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
    }
    logits = penalized_;
  }
  if (options_.temperature == 0) return static_cast<TokenId>(index_of_highest(logits));

  collect_candidates(logits);
  if (options_.top_p < 1) keep_nucleus();
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < options_.min_p; });
  if (options_.typical_p < 1) keep_typical();

  // The standard fixes the generator's output, but not its distributions'.
  double remaining = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

/// Leaves the top k, weighted so that the best has weight 1.
void Sampler::collect_candidates(std::span<const float> logits) {
  const double peak = logits[index_of_highest(logits)];
  const double lowest = peak + kNegligible * options_.temperature;
  candidates_.clear();
  candidates_.reserve(logits.size());
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] >= lowest) candidates_.push_back({static_cast<TokenId>(token), logits[token]});
  }
  if (options_.top_k != 0 && options_.top_k < candidates_.size()) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + static_cast<ptrdiff_t>(options_.top_k),
                              kHeavierFirst);
    candidates_.resize(options_.top_k);
  }
  for (Candidate& candidate : candidates_) {
    candidate.weight =
        candidate.weight == peak ? 1 : portable::exp((candidate.weight - peak) / options_.temperature);
  }
}

/// Leaves the fewest candidates whose share reaches top_p.
void Sampler::keep_nucleus() {
  const double total = total_weight();
  // Candidates this light weigh less than 1 - top_p all together, so they need not be sorted.
  const double light = (1 - options_.top_p) * total / static_cast<double>(candidates_.size());
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return candidate.weight < std::min(light, 1.0); });
  std::ranges::sort(candidates_, kHeavierFirst);
  keep_first(options_.top_p * total);
}

/// Leaves those whose surprise is nearest to the expected surprise, until their share reaches typical_p.
void Sampler::keep_typical() {
  const double total = total_weight();
  double mean_log = 0;
  for (const Candidate& candidate : candidates_)
    mean_log += candidate.weight / total * portable::log(candidate.weight);
  // A ratio to the typical weight is in the same order as a distance between logarithms.
  const double typical = portable::exp(mean_log);
  const auto distance = [&](const Candidate& candidate) {
    return std::pair(std::max(candidate.weight / typical, typical / candidate.weight), candidate.token);
  };
  std::ranges::sort(candidates_, {}, distance);
  keep_first(options_.typical_p * total);
}

/// Leaves the first candidates, at least one, until their weights reach `weight`.
void Sampler::keep_first(double weight) {
  size_t kept = 1;
  for (double sum = candidates_[0].weight; kept < candidates_.size() && sum < weight; ++kept)
    sum += candidates_[kept].weight;
  candidates_.resize(kept);
}

double Sampler::total_weight() {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

}  // namespace zubda
