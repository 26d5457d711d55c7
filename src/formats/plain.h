#pragma once

#include "formats/format.h"

namespace zubda {

// Plain panels are [columns][32] values of the source's type. F16 and F32 keep the rows in order. BF16 pairs
// row j with row 16 + j in 32-bit word j, so that one shift and one mask widen a vector of any length.

/// The row whose value is the `slot`th in a BF16 column.
constexpr size_t paired_row(size_t slot) { return slot / 2 + slot % 2 * (kPanelRows / 2); }

extern const Format kBF16Format;
extern const Format kF16Format;
extern const Format kF32Format;

}  // namespace zubda
