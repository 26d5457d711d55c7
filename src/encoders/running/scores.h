#pragma once

#include <map>
#include <optional>

#include "engine/quality.h"

namespace zubda::encoders {

/// A share, with its 95% confidence interval.
struct Interval {
  /// "86.7% (83.9 to 89.1)"
  std::string text() const;

  double value;
  double low;
  double high;
};

/// Wilson's.
Interval share_of(size_t hits, size_t count);
/// Agresti and Min's, for the share that one of two ways loses on the same items.
Interval paired_loss(size_t lost, size_t gained, size_t count);

/// What a model's last node gives, and so what it means to agree with a reference.
enum class Judged {
  kChoice,    ///< The same top label.
  kSet,       ///< The same labels above one half.
  kNumbers,   ///< 1 less the error, over the spread of the reference's outputs.
  kFeatures,  ///< The mean cosine.
  kTokens,    ///< The same top label for every token of a text.
  kSpan,      ///< The same likeliest start and end of an answer.
};
constexpr std::string_view kAgreementKeys[] = {
    "top1_agreement",    "label_set_agreement",   "closeness",
    "cosine_similarity", "token_label_agreement", "answer_agreement"};
inline std::string_view agreement_word(Judged judged) {
  return judged == Judged::kFeatures ? "cosine" : judged == Judged::kNumbers ? "closeness" : "agreement";
}

/// How a model did on some items: against their labels, and against a reference model.
class Scores {
 public:
  struct Tally {
    size_t right = 0;
    size_t count = 0;
  };

  /// `width` is that of a row of outputs. An item may have one for each token.
  Scores(Judged judged, size_t width) : judged_(judged), width_(width) {}

  /// `reference` may be empty.
  void add(std::span<const float> output, std::span<const float> reference, std::optional<size_t> label);

  size_t count() const { return count_; }
  std::optional<Interval> accuracy() const;
  /// How often the label is among the five likeliest, if there are more than five.
  std::optional<Interval> top5_accuracy() const;
  /// The labels that were missed, those with the lowest accuracy first.
  std::vector<std::pair<size_t, Tally>> worst_classes(size_t most) const;
  std::optional<Interval> agreement() const;
  /// What is lost of the reference's accuracy; without labels, of agreement. Needs a reference.
  Interval drop() const;
  /// A smoother measure of the same: the KL divergence, the squared error, or 1 less the cosine.
  double distance() const { return distance_.mean(); }
  void describe(Json::Object& report) const;

 private:
  bool counts_items() const { return judged_ != Judged::kNumbers && judged_ != Judged::kFeatures; }
  bool agrees(std::span<const float> output, std::span<const float> reference) const;

  Judged judged_;
  size_t width_;
  std::map<size_t, Tally> classes_;
  size_t among_five_ = 0;
  size_t count_ = 0;
  size_t labelled_ = 0;
  size_t right_ = 0;
  size_t lost_ = 0;
  size_t gained_ = 0;
  size_t agreed_ = 0;
  Mean distance_;
  Mean expected_;  ///< Of kNumbers.
};

}  // namespace zubda::encoders
