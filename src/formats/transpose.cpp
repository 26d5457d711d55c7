#include "formats/transpose.h"

#include <algorithm>

#include "base/bits.h"

namespace zubda {
namespace {

using Words = uint16_t __attribute__((vector_size(16)));
constexpr size_t kSide = 8;

/// Three perfect shuffles transpose 8 x 8 values.
inline void transpose_square(Words (&square)[kSide]) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    Words next[kSide];
#pragma GCC unroll 4
    for (size_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = __builtin_shufflevector(square[i], square[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      next[2 * i + 1] = __builtin_shufflevector(square[i], square[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide; ++i) square[i] = next[i];
  }
}

/// Eight rows at a time: all 32 would compete for one cache set when a row's length is a power of two.
template <size_t kColumns>
void transpose_whole_block(const std::byte* values, size_t row_bytes, RowOrder order,
                           uint16_t (&out)[kColumns][kPanelRows]) {
  for (size_t slot = 0; slot < kPanelRows; slot += kSide) {
    const std::byte* rows[kSide];
    for (size_t i = 0; i < kSide; ++i) rows[i] = values + row_in_slot(order, slot + i) * row_bytes;
    for (size_t column = 0; column < kColumns; column += kSide) {
      Words square[kSide];
#pragma GCC unroll 8
      for (size_t i = 0; i < kSide; ++i) square[i] = load<Words>(rows[i] + column * sizeof(uint16_t));
      transpose_square(square);
#pragma GCC unroll 8
      for (size_t i = 0; i < kSide; ++i) store(&out[column + i][slot], square[i]);
    }
  }
}

}  // namespace

void transpose_columns(const std::byte* values, PanelShape shape, size_t first, RowOrder order,
                       uint16_t filler, ColumnBlock& out) {
  const size_t row_bytes = shape.columns * sizeof(uint16_t);
  const size_t count = std::min(kTransposeColumns, shape.columns - first);
  values += first * sizeof(uint16_t);
  if (shape.rows == kPanelRows && count == kTransposeColumns) {
    return transpose_whole_block(values, row_bytes, order, out);
  }
  uint16_t padded[kPanelRows][kTransposeColumns];
  for (size_t row = 0; row < kPanelRows; ++row) {
    std::fill_n(padded[row], kTransposeColumns, filler);
    if (row < shape.rows) std::memcpy(padded[row], values + row * row_bytes, count * sizeof(uint16_t));
  }
  transpose_whole_block(reinterpret_cast<const std::byte*>(padded), sizeof padded[0], order, out);
}

void transpose_panel_square(const std::byte* in, size_t rows, size_t element_bytes, std::byte* out) {
  if (rows == kPanelRows && element_bytes == sizeof(uint16_t)) {
    return transpose_whole_block(in, kPanelRows * element_bytes, RowOrder::kNatural,
                                 *reinterpret_cast<uint16_t(*)[kPanelRows][kPanelRows]>(out));
  }
  if (rows < kPanelRows) std::memset(out, 0, kPanelRows * kPanelRows * element_bytes);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < kPanelRows; ++column) {
      std::byte* to = out + (column * kPanelRows + row) * element_bytes;
      const std::byte* from = in + (row * kPanelRows + column) * element_bytes;
      element_bytes == 1                  ? store(to, *from)
      : element_bytes == sizeof(uint16_t) ? store(to, load<uint16_t>(from))
                                          : store(to, load<uint32_t>(from));
    }
  }
}

}  // namespace zubda
