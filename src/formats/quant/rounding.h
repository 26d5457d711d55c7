#pragma once

#include <cmath>

#include "formats/quant/codebook.h"

namespace zubda::quant {

/// Rotated weights, [column][row], or for rounding [place][row].
using GroupValues = float[kGroupColumns][kPanelRows];

/// A group is rounded from its last place to its first: first every quad's column 0, then every quad's column
/// 1, and so on. Neighbours in a trellis then lie in the same byte of different words.
constexpr size_t column_at_step(size_t step) { return step % kQuads * 4 + step / kQuads; }
constexpr size_t column_at_place(size_t place) { return column_at_step(kGroupColumns - 1 - place); }
/// Moves 64 vectors of `width` floats, `stride` apart, from their columns to their places.
void put_in_places(float* columns, size_t stride, size_t width);

/// A group before its codes are packed.
struct Group {
  uint8_t scales[kPanelRows];
  int8_t levels[kGroupColumns][kPanelRows];  ///< By column.
};

/// How rounding errors are weighed and passed on. Columns are rounded from the last to the first.
struct Feedback {
  float importance[kGroupColumns];
  /// Column i's target gains transfer[i][k] times the error in column k, for k > i.
  float transfer[kGroupColumns][kGroupColumns];
};

/// A scale to try: its steps from a first guess, and whether to turn that one's sign.
struct ScaleTrial {
  uint8_t from(int code, bool negative) const {
    return std::clamp(code + steps, 0, 0x7F) | (negative != turned ? 0x80 : 0);
  }

  int steps;
  bool turned = false;
};

/// The largest code that is not above a scale. It may be out of range.
[[gnu::always_inline]] inline int scale_code_below(float scale) {
  return (std::bit_cast<int32_t>(std::abs(scale)) - std::bit_cast<int32_t>(scale_value(0))) >> 19;
}

/// For a row whose largest rotated weight has this magnitude.
float row_scale_for(const Codebook& book, float peak);

/// Tries several scales for each row, and keeps the one with the least squared error.
void round_group(const Codebook& book, const GroupValues& weights, const float* row_scales, Group& out);

/// The same with feedback, unless that is null. `targets` are the weights plus what later groups have passed
/// on; except in a trellis, they end as the values that were rounded.
void round_group(const Codebook& book, const GroupValues& weights, const float* row_scales,
                 const Feedback* feedback, GroupValues& targets, Group& out);

}  // namespace zubda::quant
