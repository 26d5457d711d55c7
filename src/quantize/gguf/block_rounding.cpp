#include "quantize/gguf/block_rounding.h"

#include <cmath>

#include "base/float16.h"
#include "base/wide_vectors.h"
#include "quantize/gguf/block_codes.h"

// Each row of a panel is a lane. A span tries many scales, each with the feedback among its own columns, and
// keeps the one with the least weighted error.

namespace zubda::gguf {

using Lanes = std::array<float, kPanelRows>;

/// A span's scale and minimum, as multiples of its block's.
struct Multiples {
  Lanes scale = {}, minimum = {};
};

namespace {

using quant::GroupValues;
using quant::kGroupColumns;

/// Feedback moves weights after a block's scale has been chosen, so that leaves some room.
constexpr float kHeadroom = 1.06F;

[[gnu::always_inline]] inline float nearest_whole(float value, float lowest, float highest) {
  return std::min(highest, std::max(lowest, value)) + 0x1.8p23F - 0x1.8p23F;
}

float as_f16(float value) { return f16_to_float(float_to_f16(std::clamp(value, -65504.0F, 65504.0F))); }

/// The least and the most of each lane, with 0 between them.
struct Range {
  [[gnu::always_inline]] void include(const float* values) {
    for (size_t row = 0; row < kPanelRows; ++row) {
      low[row] = std::min(low[row], values[row]);
      high[row] = std::max(high[row], values[row]);
    }
  }

  Lanes low = {}, high = {};
};

class SpanSearch {
 public:
  /// The span begins at column `first` of its group.
  SpanSearch(const RoundedType& type, size_t first, const Multiples& units, const GroupValues& weights,
             const GroupValues& targets, const quant::Feedback* feedback)
      : type_(type),
        first_(first),
        units_(units),
        weights_(weights),
        targets_(targets),
        feedback_(feedback) {}

  [[gnu::always_inline]] inline void run() {
    Range range;
    for (size_t column = first_; column < first_ + type_.span; ++column) range.include(targets_[column]);
    least_.fill(INFINITY);
    // How far, in steps, the outermost weights may lie beyond the outermost levels.
    const float reach = type_.highest < 8 ? 0.2F : 0.25F;
    if (type_.has_minimum()) {
      for (const float below : {-1.0F, 0.0F, 1.0F, 2.0F}) {
        for (const float above : {-1.0F, 0.0F, 1.0F, 2.0F}) try_ends(range, below * reach, above * reach);
      }
      const Multiples found = best;
      for (const auto& [scale, minimum] : {std::pair(1, 0), {-1, 0}, {0, 1}, {0, -1}, {1, 1}, {-1, -1}})
        try_near(found, static_cast<float>(scale), static_cast<float>(minimum));
    } else {
      const int trials = type_.highest > 64 ? 3 : 9;
      const int inside = trials / 3;
      const float spread = type_.highest > 8 ? 0.4F : 0.8F * reach;
      for (int trial = 0; trial < trials; ++trial) {
        try_peak(range, type_.lowest, static_cast<float>(inside - trial) * -spread);
        if (trial % 2 == 0) try_peak(range, type_.highest, static_cast<float>(trial - inside) * spread);
      }
    }
    measure(best);
  }

  Multiples best;
  // With those, by column of the span:
  float levels[32][kPanelRows];
  float errors[32][kPanelRows];

 private:
  [[gnu::always_inline]] inline void try_ends(const Range& range, float below, float above) {
    const auto steps = static_cast<float>(type_.highest) + below + above;
    Multiples trial;
    for (size_t row = 0; row < kPanelRows; ++row) {
      const float step = (range.high[row] - range.low[row]) / steps;
      trial.scale[row] = step / (units_.scale[row] + 1e-30F);
      trial.minimum[row] = (-range.low[row] - below * step) / (units_.minimum[row] + 1e-30F);
    }
    try_near(trial, 0, 0);
  }

  /// Gives the largest weight, whatever its sign, the level at this end, or puts it so many steps beyond.
  [[gnu::always_inline]] inline void try_peak(const Range& range, int end, float beyond) {
    const float level = static_cast<float>(end) + (end < 0 ? -beyond : beyond);
    Multiples trial;
    for (size_t row = 0; row < kPanelRows; ++row) {
      const float peak = range.high[row] > -range.low[row] ? range.high[row] : range.low[row];
      trial.scale[row] = peak / level / (units_.scale[row] + 1e-30F);
    }
    try_near(trial, 0, 0);
  }

  [[gnu::always_inline]] inline void try_near(Multiples trial, float more_scale, float more_minimum) {
    const auto most = static_cast<float>(type_.most_multiple);
    if (most == 0) {
      for (float& scale : trial.scale) scale = as_f16(scale);
    } else {
      const float least = type_.has_minimum() ? 0 : -most - 1;
      for (size_t row = 0; row < kPanelRows; ++row) {
        trial.scale[row] = nearest_whole(trial.scale[row] + more_scale, least, most);
        trial.minimum[row] = nearest_whole(trial.minimum[row] + more_minimum, 0, most);
      }
    }
    const Lanes costs = measure(trial);
    for (size_t row = 0; row < kPanelRows; ++row) {
      const bool is_better = costs[row] < least_[row];
      least_[row] = is_better ? costs[row] : least_[row];
      best.scale[row] = is_better ? trial.scale[row] : best.scale[row];
      best.minimum[row] = is_better ? trial.minimum[row] : best.minimum[row];
    }
  }

  [[gnu::always_inline]] inline Lanes measure(const Multiples& trial) {
    Lanes scales;
    Lanes inverses;
    Lanes minimums;
    Lanes costs = {};
    for (size_t row = 0; row < kPanelRows; ++row) {
      scales[row] = trial.scale[row] * units_.scale[row];
      minimums[row] = trial.minimum[row] * units_.minimum[row];
      inverses[row] = scales[row] == 0 ? 0 : 1 / scales[row];
    }
    const auto lowest = static_cast<float>(type_.lowest);
    const auto highest = static_cast<float>(type_.highest);
    for (size_t i = type_.span; i-- > 0;) {
      float target[kPanelRows];
      std::copy_n(targets_[first_ + i], kPanelRows, target);
      for (size_t later = type_.span - 1; feedback_ != nullptr && later > i; --later) {
        const float transfer = feedback_->transfer[first_ + i][first_ + later];
#pragma GCC unroll 32
        for (size_t row = 0; row < kPanelRows; ++row) target[row] += transfer * errors[later][row];
      }
      const float importance = feedback_ != nullptr ? feedback_->importance[first_ + i] : 1;
      for (size_t row = 0; row < kPanelRows; ++row) {
        const float level = nearest_whole((target[row] + minimums[row]) * inverses[row], lowest, highest);
        const float rounded = level * scales[row] - minimums[row];
        costs[row] += importance * (target[row] - rounded) * (target[row] - rounded);
        levels[i][row] = level;
        errors[i][row] = weights_[first_ + i][row] - rounded;
      }
    }
    return costs;
  }

  const RoundedType& type_;
  size_t first_;
  const Multiples& units_;
  const GroupValues& weights_;
  const GroupValues& targets_;
  const quant::Feedback* feedback_;
  Lanes least_;
};

}  // namespace

struct BlockRounding::PanelWork {
  Lanes gains;
  std::vector<Multiples> units;   ///< By block, before the gains.
  std::vector<BlockCodes> codes;  ///< [rows][blocks]
};

BlockRounding::BlockRounding(const RoundedType& type, size_t rows, size_t columns,
                             std::span<const float> gains, Take take)
    : type_(type),
      rows_(rows),
      columns_(columns),
      gains_(gains),
      take_(std::move(take)),
      panels_(divide_up(rows, kPanelRows)) {}

BlockRounding::~BlockRounding() = default;

void BlockRounding::begin(size_t panel, const View& weights) {
  const size_t blocks = columns_ / type_.block();
  PanelWork& work = *(panels_[panel] = std::make_unique<PanelWork>());
  work.units.resize(blocks);
  work.codes.resize(kPanelRows * blocks);
  for (size_t row = 0; row < kPanelRows; ++row)
    work.gains[row] = panel * kPanelRows + row < gains_.size() ? gains_[panel * kPanelRows + row] : 1;
  const auto most = static_cast<float>(type_.most_multiple);
  for (size_t block = 0; block < blocks; ++block) {
    Multiples widest;
    for (size_t first = block * type_.block(); most != 0 && first < (block + 1) * type_.block();
         first += type_.span) {
      Range range;
      for (size_t column = first; column < first + type_.span; ++column)
        range.include(&weights.at(column, 0));
      for (size_t row = 0; row < kPanelRows; ++row) {
        const float scale =
            type_.has_minimum()
                ? (range.high[row] - range.low[row]) / static_cast<float>(type_.highest)
                : std::max(range.high[row], -range.low[row]) / static_cast<float>(-type_.lowest);
        widest.scale[row] = std::max(widest.scale[row], scale * kHeadroom / most);
        if (type_.has_minimum())
          widest.minimum[row] = std::max(widest.minimum[row], -range.low[row] * kHeadroom / most);
      }
    }
    for (size_t row = 0; row < kPanelRows; ++row) {
      // The least F16 is added, since rounding a tiny scale down would cut off the weights.
      const auto stored = [&](float value) {
        return float_to_f16(std::min(value * work.gains[row] + 0x1p-25F, 65504.0F));
      };
      BlockCodes& codes = work.codes[row * blocks + block];
      codes.scale = stored(widest.scale[row]);
      codes.minimum = stored(widest.minimum[row]);
      work.units[block].scale[row] = (most == 0 ? 1 : f16_to_float(codes.scale)) / work.gains[row];
      work.units[block].minimum[row] =
          type_.has_minimum() ? f16_to_float(codes.minimum) / work.gains[row] : 0;
    }
  }
}

void BlockRounding::round(size_t panel, size_t group, const GroupValues& weights,
                          const quant::Feedback* feedback, GroupValues& targets, GroupValues& rounded) {
  PanelWork& work = *panels_[panel];
  const size_t blocks = work.units.size();
  std::memcpy(rounded, weights, sizeof rounded);  // For the padding.
  for (size_t end = std::min(kGroupColumns, columns_ - group * kGroupColumns); end > 0; end -= type_.span) {
    const size_t first = end - type_.span;
    const size_t block = (group * kGroupColumns + first) / type_.block();
    const size_t within = (group * kGroupColumns + first) % type_.block();
    SpanSearch search(type_, first, work.units[block], weights, targets, feedback);
    with_wide_vectors([&] {
      search.run();
      for (size_t i = 0; i < type_.span; ++i) {
        for (size_t row = 0; row < kPanelRows; ++row) rounded[first + i][row] -= search.errors[i][row];
        for (size_t column = 0; feedback != nullptr && column < first; ++column) {
          const float transfer = feedback->transfer[column][first + i];
          for (size_t row = 0; row < kPanelRows; ++row)
            targets[column][row] += transfer * search.errors[i][row];
        }
      }
    });
    for (size_t row = 0; row < kPanelRows; ++row) {
      BlockCodes& codes = work.codes[row * blocks + block];
      if (type_.most_multiple == 0) {
        codes.scale = float_to_f16(search.best.scale[row]);
      } else {
        codes.scales[within / type_.span] = static_cast<int8_t>(search.best.scale[row]);
        codes.minimums[within / type_.span] = static_cast<int8_t>(search.best.minimum[row]);
      }
      for (size_t i = 0; i < type_.span; ++i)
        codes.codes[within + i] =
            static_cast<uint8_t>(static_cast<int>(search.levels[i][row]) - type_.lowest);
    }
  }
  if (group != 0) return;
  const size_t block_bytes = dtype_bytes(type_.type, type_.block());
  for (size_t row = 0; row < std::min(kPanelRows, rows_ - panel * kPanelRows); ++row) {
    std::vector<uint8_t> bytes(blocks * block_bytes);
    for (size_t block = 0; block < blocks; ++block)
      type_.pack(work.codes[row * blocks + block], &bytes[block * block_bytes]);
    take_(panel * kPanelRows + row, std::as_bytes(std::span(bytes)));
  }
  panels_[panel].reset();
}

}  // namespace zubda::gguf
