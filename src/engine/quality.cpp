#include "engine/quality.h"

#include <algorithm>
#include <cmath>

#include "base/portable_math.h"
#include "engine/logits.h"

namespace zubda {

double Mean::error() const {
  const auto count = static_cast<double>(count_);
  return std::sqrt(std::max(0.0, squares_ / count - mean() * mean()) / std::max(1.0, count - 1));
}

TokenComparison compare_token(std::span<const float> reference, std::span<const float> logits,
                              size_t next_token) {
  constexpr double kNegligibleLog = -30;
  const double reference_total = log_partition(reference);
  const double total = log_partition(logits);
  double divergence = 0;
  for (size_t token = 0; token < logits.size(); ++token) {
    const double expected = reference[token] - reference_total;
    if (expected > kNegligibleLog)
      divergence += portable::exp(expected) * (expected - (logits[token] - total));
  }
  return {divergence, index_of_highest(reference) == index_of_highest(logits), total - logits[next_token],
          reference_total - reference[next_token]};
}

void Quality::add(const TokenComparison& token) {
  divergence.add(token.divergence);
  agreement.add(token.same_top ? 1 : 0);
  loss.add(token.loss);
  extra_loss.add(token.loss - token.reference_loss);
}

double Quality::perplexity() const { return portable::exp(loss.mean()); }
double Quality::reference_perplexity() const { return portable::exp(loss.mean() - extra_loss.mean()); }
double Quality::drop() const { return portable::exp(extra_loss.mean()) - 1; }

void Quality::describe(Json::Object& report) const {
  report.insert(report.end(), {{"kld", divergence.mean()},
                               {"kld_error", divergence.error()},
                               {"top1_agreement", agreement.mean()},
                               {"top1_agreement_error", agreement.error()},
                               {"reference_perplexity", reference_perplexity()},
                               {"perplexity_rise", drop()},
                               {"perplexity_rise_error", drop_error()}});
}

}  // namespace zubda
