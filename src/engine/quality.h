#pragma once

#include <span>

#include "base/json.h"

namespace zubda {

class Mean {
 public:
  void add(double value) {
    ++count_;
    sum_ += value;
    squares_ += value * value;
  }
  size_t count() const { return count_; }
  double mean() const { return sum_ / static_cast<double>(count_); }
  /// One standard error, taking the values as independent.
  double error() const;

 private:
  size_t count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

struct TokenComparison {
  double divergence;  ///< KL(reference, ours), in nats.
  bool same_top;
  double loss;  ///< Minus the log-probability of the next token.
  double reference_loss;
};

TokenComparison compare_token(std::span<const float> reference, std::span<const float> logits,
                              size_t next_token);

/// How far a model's predictions are from a reference's.
struct Quality {
  void add(const TokenComparison& token);
  double perplexity() const;
  double reference_perplexity() const;
  /// The rise in perplexity, as a share.
  double drop() const;
  double drop_error() const { return (1 + drop()) * extra_loss.error(); }
  /// Adds its figures, but for the perplexity itself.
  void describe(Json::Object& report) const;

  Mean divergence;
  Mean agreement;
  Mean loss;
  Mean extra_loss;
};

}  // namespace zubda
