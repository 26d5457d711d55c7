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

/// Transposes [rows][32] elements of 1, 2 or 4 bytes into [32][32], whose columns from `rows` on are zero.
void transpose_panel_square(const std::byte* in, size_t rows, size_t element_bytes, std::byte* out);

}  // namespace zubda
