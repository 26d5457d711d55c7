#include "encoders/running/scores.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/logits.h"

namespace zubda::encoders {
namespace {

constexpr double kMargin = 1.959964;

double cosine(std::span<const float> first, std::span<const float> second) {
  const auto dot = [](std::span<const float> a, std::span<const float> b) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
    return sum;
  };
  const double lengths = std::sqrt(dot(first, first) * dot(second, second));
  return lengths > 0 ? dot(first, second) / lengths : std::ranges::equal(first, second) ? 1 : 0;
}

}  // namespace

std::string Interval::text() const {
  const int digits = high - low < 1e-3 ? 4 : 2;
  return fmt::format("{1:.{0}f}% ({2:.{0}f} to {3:.{0}f})", digits, 100 * value, 100 * low, 100 * high);
}

Interval share_of(size_t hits, size_t count) {
  const auto all = static_cast<double>(count);
  const double share = static_cast<double>(hits) / all;
  const double extra = kMargin * kMargin;
  const double centre = (share * all + extra / 2) / (all + extra);
  const double reach = kMargin * std::sqrt(all * share * (1 - share) + extra / 4) / (all + extra);
  return {share, std::max(0.0, centre - reach), std::min(1.0, centre + reach)};
}

Interval paired_loss(size_t lost, size_t gained, size_t count) {
  const double net_loss = static_cast<double>(lost) - static_cast<double>(gained);
  const auto all = static_cast<double>(count + 2);  // Half an item is added to each of the four outcomes.
  const double reach =
      kMargin * std::sqrt(static_cast<double>(lost + gained + 1) - net_loss * net_loss / all);
  return {net_loss / static_cast<double>(count), std::max(-1.0, (net_loss - reach) / all),
          std::min(1.0, (net_loss + reach) / all)};
}

bool Scores::agrees(std::span<const float> output, std::span<const float> reference) const {
  if (judged_ != Judged::kTokens && judged_ != Judged::kSpan)
    return std::ranges::equal(output, reference,
                              [](float ours, float theirs) { return (ours > 0) == (theirs > 0); });
  // The best label of each token, or the best token for each end.
  const auto choices = [&](std::span<const float> logits) {
    std::vector<size_t> best(judged_ == Judged::kSpan ? width_ : logits.size() / width_, SIZE_MAX);
    for (size_t at = 0; at < logits.size(); ++at) {
      size_t& own = best[judged_ == Judged::kSpan ? at % width_ : at / width_];
      if (own == SIZE_MAX || logits[at] > logits[own]) own = at;
    }
    return best;
  };
  return choices(output) == choices(reference);
}

void Scores::add(std::span<const float> output, std::span<const float> reference,
                 std::optional<size_t> label) {
  ++count_;
  if (judged_ != Judged::kChoice) {
    if (reference.empty()) return;
    Mean squares;
    for (size_t i = 0; i < output.size(); ++i) {
      squares.add((output[i] - reference[i]) * (output[i] - reference[i]));
      expected_.add(reference[i]);
    }
    distance_.add(judged_ == Judged::kFeatures ? 1 - cosine(output, reference) : squares.mean());
    if (agrees(output, reference)) ++agreed_;
    return;
  }
  const bool right = index_of_highest(output) == label;
  labelled_ += label ? 1 : 0;
  right_ += right ? 1 : 0;
  if (label) {
    classes_[*label].right += right ? 1 : 0;
    ++classes_[*label].count;
    among_five_ +=
        std::ranges::count_if(output, [&](float logit) { return logit > output[*label]; }) < 5 ? 1 : 0;
  }
  if (reference.empty()) return;
  const TokenComparison comparison = compare_token(reference, output, 0);
  distance_.add(comparison.divergence);
  agreed_ += comparison.same_top ? 1 : 0;
  if (right != (index_of_highest(reference) == label)) ++(right ? gained_ : lost_);
}

std::optional<Interval> Scores::accuracy() const {
  return labelled_ == 0 ? std::nullopt : std::optional(share_of(right_, labelled_));
}

std::optional<Interval> Scores::top5_accuracy() const {
  return labelled_ == 0 || width_ <= 5 ? std::nullopt : std::optional(share_of(among_five_, labelled_));
}

std::vector<std::pair<size_t, Scores::Tally>> Scores::worst_classes(size_t most) const {
  std::vector<std::pair<size_t, Tally>> worst(classes_.begin(), classes_.end());
  std::erase_if(worst, [](const auto& entry) { return entry.second.right == entry.second.count; });
  std::ranges::stable_sort(worst, {}, [](const auto& entry) {
    const auto count = static_cast<double>(entry.second.count);
    return std::pair(static_cast<double>(entry.second.right) / count, -count);
  });
  worst.resize(std::min(worst.size(), most));
  return worst;
}

std::optional<Interval> Scores::agreement() const {
  if (distance_.count() == 0) return std::nullopt;
  if (counts_items()) return share_of(agreed_, count_);
  const double spread =
      std::max(expected_.error() * std::sqrt(static_cast<double>(expected_.count())), 1e-12);
  const auto at = [&](double margins) {
    const double apart = std::max(0.0, distance() + margins * distance_.error());
    return 1 - (judged_ == Judged::kFeatures ? apart : std::sqrt(apart) / spread);
  };
  return Interval{at(0), at(kMargin), at(-kMargin)};
}

Interval Scores::drop() const {
  if (labelled_ != 0) return paired_loss(lost_, gained_, labelled_);
  const Interval agreed = agreement().value_or(Interval{});
  return {
      counts_items() ? static_cast<double>(count_ - agreed_) / static_cast<double>(count_) : 1 - agreed.value,
      1 - agreed.high, 1 - agreed.low};
}

void Scores::describe(Json::Object& report) const {
  const auto put = [&](const std::string& key, const std::optional<Interval>& interval) {
    report.emplace_back(key, interval ? Json(interval->value) : Json());
    if (interval) report.emplace_back(key + "_interval", Json::Array{interval->low, interval->high});
  };
  report.emplace_back("items", count_);
  put("accuracy", accuracy());
  if (top5_accuracy()) put("top5_accuracy", top5_accuracy());
  if (distance_.count() == 0) return;
  put(std::string(kAgreementKeys[static_cast<size_t>(judged_)]), agreement());
  put("drop", drop());
  if (labelled_ != 0)
    report.emplace_back("reference_accuracy",
                        static_cast<double>(right_ + lost_ - gained_) / static_cast<double>(labelled_));
  if (judged_ == Judged::kChoice)
    report.insert(report.end(), {{"kld", distance()}, {"kld_error", distance_.error()}});
}

}  // namespace zubda::encoders
