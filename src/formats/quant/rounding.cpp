#include "formats/quant/rounding.h"

#include <cmath>

#include "base/wide_vectors.h"
#include "formats/quant/trellis.h"

namespace zubda::quant {
namespace {

/// From the scale that maps a row's peak to the extreme level. The most useful come first, as found on
/// normally distributed weights. With feedback, every trial has luck of its own.
std::span<const ScaleTrial> trials_for(int bits, bool feedback) {
  static constexpr ScaleTrial kThree[] = {{-2}, {1}, {-4}, {0, true}, {-1}, {-6}, {0}};
  static constexpr ScaleTrial kFour[] = {{0}, {-1}, {1}, {2, true}, {1, true}, {-2}, {2}};
  static constexpr ScaleTrial kFive[] = {{0}, {1}, {2, true}, {1, true}, {4}, {-1}, {2}};
  static constexpr ScaleTrial kEven[] = {{1}, {0}, {2}, {3}};
  if (bits >= 6) return std::span(kEven).first((bits == 8 ? 1 : 2) * (feedback ? 2 : 1));
  return std::span(bits == 3 ? kThree : bits == 4 ? kFour : kFive).first(feedback ? 7 : 4);
}

struct Search {
  const Codebook& book;
  const GroupValues& weights;
  const float* row_scales;
  const Feedback* feedback;
  const GroupValues& targets;

  // Of the last trial:
  uint8_t codes[kPanelRows] = {};
  float costs[kPanelRows] = {};
  GroupValues levels;
  GroupValues errors;
  GroupValues moved_targets;

  [[gnu::always_inline]] inline void try_codes() {
    float scales[kPanelRows];
    float inverses[kPanelRows];
    for (size_t row = 0; row < kPanelRows; ++row) {
      scales[row] = scale_value(codes[row]) * row_scales[row];
      inverses[row] = scales[row] == 0 ? 0 : 1 / scales[row];
      costs[row] = 0;
    }
    for (size_t column = kGroupColumns; column-- > 0;) {
      float target[kPanelRows];
      std::copy_n(targets[column], kPanelRows, target);
      for (size_t later = kGroupColumns - 1; feedback != nullptr && later > column; --later) {
        const float transfer = feedback->transfer[column][later];
#pragma GCC unroll 32
        for (size_t row = 0; row < kPanelRows; ++row) target[row] += transfer * errors[later][row];
      }
      int32_t slots[kPanelRows];
      for (size_t row = 0; row < kPanelRows; ++row)
        slots[row] = Codebook::slot_of(target[row] * inverses[row]);
      for (size_t row = 0; row < kPanelRows; ++row) levels[column][row] = book.nearest(slots[row]);
      const float importance = feedback != nullptr ? feedback->importance[column] : 1;
      for (size_t row = 0; row < kPanelRows; ++row) {
        const float rounded = levels[column][row] * scales[row];
        const float miss = target[row] - rounded;
        costs[row] += importance * miss * miss;
        errors[column][row] = weights[column][row] - rounded;
        moved_targets[column][row] = target[row];
      }
    }
  }

  [[gnu::always_inline]] inline void search(Group& out) {
    float highest[kPanelRows] = {};
    float lowest[kPanelRows] = {};
    for (const auto& column : targets) {
      for (size_t row = 0; row < kPanelRows; ++row) {
        highest[row] = std::max(highest[row], column[row]);
        lowest[row] = std::min(lowest[row], column[row]);
      }
    }
    int base[kPanelRows];  // The largest code that is not above the peak's scale.
    for (size_t row = 0; row < kPanelRows; ++row) {
      const float scale = std::max(highest[row], -lowest[row]) / (-book.extreme() * row_scales[row]);
      base[row] = row_scales[row] == 0 ? 0 : scale_code_below(scale);
    }
    float best[kPanelRows];
    const std::span<const ScaleTrial> trials = trials_for(book.bits, feedback != nullptr);
    for (const ScaleTrial& trial : trials) {
      for (size_t row = 0; row < kPanelRows; ++row)
        codes[row] = trial.from(base[row], highest[row] > -lowest[row]);
      try_codes();
      for (size_t row = 0; row < kPanelRows; ++row) {
        if (&trial != trials.data() && !(costs[row] < best[row])) continue;
        best[row] = costs[row];
        out.scales[row] = codes[row];
      }
    }
    if (!std::ranges::equal(codes, out.scales)) {
      std::ranges::copy(out.scales, codes);
      try_codes();
    }
    for (size_t column = 0; column < kGroupColumns; ++column) {
      for (size_t row = 0; row < kPanelRows; ++row)
        out.levels[column_at_place(column)][row] = static_cast<int8_t>(levels[column][row]);
    }
  }

  void run(Group& out) {
    with_wide_vectors([&] { search(out); });
  }

  Search(const Codebook& codebook, const GroupValues& originals, const float* scales,
         const Feedback* transfers, const GroupValues& start)
      : book(codebook), weights(originals), row_scales(scales), feedback(transfers), targets(start) {}
};

}  // namespace

void put_in_places(float* columns, size_t stride, size_t width) {
  for (size_t first = 0; first < width; first += kPanelRows) {
    const size_t count = std::min(kPanelRows, width - first);
    GroupValues held;
    for (size_t place = 0; place < kGroupColumns; ++place)
      std::copy_n(columns + column_at_place(place) * stride + first, count, held[place]);
    for (size_t place = 0; place < kGroupColumns; ++place)
      std::copy_n(held[place], count, columns + place * stride + first);
  }
}

float row_scale_for(const Codebook& book, float peak) { return peak < 1e-30F ? 0 : peak / -book.extreme(); }

void round_group(const Codebook& book, const GroupValues& weights, const float* row_scales, Group& out) {
  if (book.is_trellis) return round_in_trellis(book, weights, row_scales, nullptr, weights, out);
  Search(book, weights, row_scales, nullptr, weights).run(out);
}

void round_group(const Codebook& book, const GroupValues& weights, const float* row_scales,
                 const Feedback* feedback, GroupValues& targets, Group& out) {
  if (book.is_trellis) return round_in_trellis(book, weights, row_scales, feedback, targets, out);
  Search search(book, weights, row_scales, feedback, targets);
  search.run(out);
  std::memcpy(targets, search.moved_targets, sizeof targets);
}

}  // namespace zubda::quant
