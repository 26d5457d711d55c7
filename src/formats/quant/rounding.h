#pragma once

#include "formats/quant/codebook.h"

namespace zubda::quant {

/// Rotated weights, [column][row].
using GroupValues = float[kGroupColumns][kPanelRows];

/// A group before its codes are packed.
struct Group {
  uint8_t scales[kPanelRows];
  int8_t levels[kGroupColumns][kPanelRows];
};

/// How rounding errors are weighed and passed on. Columns are rounded from the last to the first.
struct Feedback {
  float importance[kGroupColumns];
  /// Column i's target gains transfer[i][k] times the error in column k, for k > i.
  float transfer[kGroupColumns][kGroupColumns];
};

/// For a row whose largest rotated weight has this magnitude.
float row_scale_for(const Codebook& book, float peak);

/// Tries several scales for each row, and keeps the one with the least squared error.
void round_group(const Codebook& book, const GroupValues& weights, const float* row_scales, Group& out);

/// The same with feedback. `targets` are the weights plus what later groups have passed on; they end as the
/// values that were rounded. `errors` gets weight - rounded weight.
void round_group(const Codebook& book, const GroupValues& weights, const float* row_scales,
                 const Feedback& feedback, GroupValues& targets, GroupValues& errors, Group& out);

}  // namespace zubda::quant
