#pragma once

#include "formats/plain.h"

namespace zubda {

enum class RowOrder { kNatural, kPaired };

constexpr size_t row_in_slot(RowOrder order, size_t slot) {
  return order == RowOrder::kPaired ? paired_row(slot) : slot;
}

constexpr size_t kTransposeColumns = 64;
using ColumnBlock = uint16_t[kTransposeColumns][kPanelRows];

/// Turns 64 columns of a row-major panel of 16-bit values, from `first` on, into whole columns.
/// Places beyond the panel's rows or columns get `filler`.
void transpose_columns(const std::byte* values, PanelShape shape, size_t first, RowOrder order,
                       uint16_t filler, ColumnBlock& out);

}  // namespace zubda
