#include "formats/quant/trellis.h"

#include <cmath>

#include "base/wide_vectors.h"

namespace zubda::quant {
namespace {

constexpr size_t kStates = TrellisState::kCount;
/// Rows that are searched together. With more, their paths would not fit in the L1 cache.
constexpr size_t kLanes = 16;
using Lanes = std::array<float, kLanes>;
using Choices = std::array<int32_t, kLanes>;

/// From the scale that suits a row's deviation. Each has luck of its own, so the best of 8 is 3 to 9% better
/// than that of 2.
constexpr ScaleTrial kTrials[] = {{0}, {0, true}, {1}, {-1, true}, {-1}, {1, true}, {2}, {-2, true}};

template <int kBits>
class Viterbi {
 public:
  Viterbi(const GroupValues& weights, const Feedback* feedback, const GroupValues& targets, size_t first_row)
      : weights_(weights), feedback_(feedback), targets_(targets), first_row_(first_row) {}

  void search(const float* row_scales, Group& out) {
    Lanes squares = {};
    Lanes peaks = {};
    for (const auto& column : targets_) {
      for (size_t i = 0; i < kLanes; ++i) {
        const float row_scale = row_scales[first_row_ + i];
        const float value = column[first_row_ + i] / (row_scale == 0 ? 1 : row_scale);
        squares[i] += value * value;
        peaks[i] = std::max(peaks[i], std::abs(value));
      }
    }
    Choices bases;
    for (size_t i = 0; i < kLanes; ++i) {
      // Half a step up, so that rounding down gives the nearest. A lone spike loses at most half its height.
      bases[i] = scale_code_below(std::max(
          1.022F * std::sqrt(squares[i] / kGroupColumns) / kTrellisDeviations[kBits], peaks[i] / 128));
    }
    Lanes best;
    for (size_t trial = 0; trial < std::size(kTrials) / (feedback_ != nullptr ? 1 : 2); ++trial) {
      for (size_t i = 0; i < kLanes; ++i) {
        scales_[i] = scale_value(kTrials[trial].from(bases[i], false)) * row_scales[first_row_ + i];
        inverses_[i] = scales_[i] == 0 ? 0 : 1 / scales_[i];
      }
      run();
      for (size_t i = 0; i < kLanes; ++i) {
        size_t last = 0;
        for (size_t state = 1; state < kStates; ++state)
          last = costs_[state][i] < costs_[last][i] ? state : last;
        if (trial != 0 && !(costs_[last][i] < best[i])) continue;
        best[i] = costs_[last][i];
        out.scales[first_row_ + i] = kTrials[trial].from(bases[i], false);
        trace_back(i, last, out);
      }
    }
  }

 private:
  void run() {
    for (size_t state = 0; state < kStates; ++state) {
      costs_[state].fill(state == 0 ? 0 : INFINITY);
      slots_[state] = feedback_ != nullptr ? state : 0;
      for (size_t place = 0; slots_[state] == state && place < kGroupColumns; ++place)
        std::copy_n(&targets_[place][first_row_], kLanes, pending_[state][place].begin());
    }
    for (size_t place = kGroupColumns; place-- > 0;) {
      const auto costs = costs_;
      const auto slots = slots_;
      [&]<unsigned... kLow>(std::integer_sequence<unsigned, kLow...>) {
        (extend<kLow>(place, costs, slots), ...);
      }
      (std::make_integer_sequence<unsigned, kStates / 2>());
    }
  }

  /// The nearest of the levels that a code with this lowest bit can have in a state.
  template <unsigned kState, unsigned kBit>
  static float nearest(float value) {
    constexpr unsigned kFirst = TrellisState{kState}.index_of(kBit);
    constexpr auto& kAll = kTrellisLevels<kBits>;
    float level = kAll[kFirst];
#pragma GCC unroll 8
    for (size_t next = kFirst + 4; next < kAll.size(); next += 4)
      level = value > static_cast<float>(kAll[next - 4] + kAll[next]) / 2 ? static_cast<float>(kAll[next])
                                                                          : level;
    return level;
  }

  /// States kLow and kLow + 4 both lead to 2 * kLow and 2 * kLow + 1, which take over their slots.
  template <unsigned kLow>
  void extend(size_t place, const std::array<Lanes, kStates>& costs,
              const std::array<size_t, kStates>& slots) {
    constexpr unsigned kHigh = kLow + kStates / 2;
    const float importance = feedback_ != nullptr ? feedback_->importance[place] : 1;
    const Lanes low = pending_[slots[kLow]][place];
    const Lanes high = pending_[slots[kHigh]][place];
    Lanes errors[2];
    Choices from_high[2];
    const auto choose = [&]<unsigned kBit>(std::integral_constant<unsigned, kBit>) {
      Lanes levels;
      Lanes totals;
      for (size_t i = 0; i < kLanes; ++i) {
        const float first = nearest<kLow, kBit>(low[i] * inverses_[i]);
        const float second = nearest<kHigh, kBit>(high[i] * inverses_[i]);
        const float first_miss = low[i] - first * scales_[i];
        const float second_miss = high[i] - second * scales_[i];
        const float first_cost = costs[kLow][i] + importance * first_miss * first_miss;
        const float second_cost = costs[kHigh][i] + importance * second_miss * second_miss;
        from_high[kBit][i] = second_cost < first_cost ? -1 : 0;
        totals[i] = second_cost < first_cost ? second_cost : first_cost;
        levels[i] = second_cost < first_cost ? second : first;
      }
      for (size_t i = 0; i < kLanes; ++i)
        errors[kBit][i] = weights_[place][first_row_ + i] - levels[i] * scales_[i];
      costs_[2 * kLow + kBit] = totals;
      levels_[place][2 * kLow + kBit] = levels;
      from_high_[place][2 * kLow + kBit] = from_high[kBit];
    };
    choose(std::integral_constant<unsigned, 0>());
    choose(std::integral_constant<unsigned, 1>());
    if (feedback_ == nullptr) return;
    slots_[2 * kLow] = slots[kLow];
    slots_[2 * kLow + 1] = slots[kHigh];
    for (size_t earlier = 0; earlier < place; ++earlier) {
      const float transfer = feedback_->transfer[earlier][place];
      float* __restrict first = pending_[slots[kLow]][earlier].data();
      float* __restrict second = pending_[slots[kHigh]][earlier].data();
#pragma GCC unroll 1
      for (size_t i = 0; i < kLanes; ++i) {
        const float from_first = first[i];
        const float from_second = second[i];
        first[i] = (from_high[0][i] != 0 ? from_second : from_first) + transfer * errors[0][i];
        second[i] = (from_high[1][i] != 0 ? from_second : from_first) + transfer * errors[1][i];
      }
    }
  }

  void trace_back(size_t lane, size_t state, Group& out) const {
    for (size_t place = 0; place < kGroupColumns; ++place) {
      out.levels[column_at_place(place)][first_row_ + lane] =
          static_cast<int8_t>(levels_[place][state][lane]);
      state = state / 2 + (from_high_[place][state][lane] & kStates / 2);
    }
  }

  /// [slot][place]: the targets, with what the path in that slot has passed on.
  alignas(64) Lanes pending_[kStates][kGroupColumns];
  /// [place][state]: the last step of the best path to there.
  Lanes levels_[kGroupColumns][kStates];
  Choices from_high_[kGroupColumns][kStates];
  std::array<Lanes, kStates> costs_;
  Lanes scales_;
  Lanes inverses_;
  std::array<size_t, kStates> slots_;
  const GroupValues& weights_;
  const Feedback* feedback_;
  const GroupValues& targets_;
  size_t first_row_;
};

}  // namespace

void round_in_trellis(const Codebook& book, const GroupValues& weights, const float* row_scales,
                      const Feedback* feedback, const GroupValues& targets, Group& out) {
  const auto search = [&]<int kBits>(std::integral_constant<int, kBits>) {
    for (size_t row = 0; row < kPanelRows; row += kLanes)
      with_wide_vectors([&] { Viterbi<kBits>(weights, feedback, targets, row).search(row_scales, out); });
  };
  book.bits == 2   ? search(std::integral_constant<int, 2>())
  : book.bits == 3 ? search(std::integral_constant<int, 3>())
                   : search(std::integral_constant<int, 4>());
}

}  // namespace zubda::quant
