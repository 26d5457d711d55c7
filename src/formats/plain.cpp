#include "formats/plain.h"

#include <algorithm>

#include "base/bits.h"
#include "formats/transpose.h"

namespace zubda {
namespace {

template <RowOrder kOrder>
size_t encode_16_bits(const std::byte* values, PanelShape shape, std::byte* panel) {
  for (size_t first = 0; first < shape.columns; first += kTransposeColumns) {
    ColumnBlock block;
    transpose_columns(values, shape, first, kOrder, 0, block);
    const size_t count = std::min(kTransposeColumns, shape.columns - first);
    std::memcpy(panel + first * sizeof block[0], block, count * sizeof block[0]);
  }
  return shape.columns * kPanelRows * sizeof(uint16_t);
}

size_t encode_32_bits(const std::byte* values, PanelShape shape, std::byte* panel) {
  constexpr size_t kWidth = sizeof(uint32_t);
  for (size_t first = 0; first < shape.columns; first += kTransposeColumns) {
    const size_t end = std::min(first + kTransposeColumns, shape.columns);
    for (size_t row = 0; row < kPanelRows; ++row) {
      for (size_t column = first; column < end; ++column) {
        const uint32_t value =
            row < shape.rows ? load<uint32_t>(values + (row * shape.columns + column) * kWidth) : 0;
        store(panel + (column * kPanelRows + row) * kWidth, value);
      }
    }
  }
  return shape.columns * kPanelRows * kWidth;
}

template <typename Value, RowOrder kOrder>
void decode(const std::byte* panel, PanelShape shape, std::byte* values) {
  for (size_t slot = 0; slot < kPanelRows; ++slot) {
    const size_t row = row_in_slot(kOrder, slot);
    for (size_t column = 0; row < shape.rows && column < shape.columns; ++column) {
      store(values + (row * shape.columns + column) * sizeof(Value),
            load<Value>(panel + (column * kPanelRows + slot) * sizeof(Value)));
    }
  }
}

template <typename Value>
bool fits(std::span<const std::byte> panel, size_t columns) {
  return panel.size() >= columns * kPanelRows * sizeof(Value);
}

}  // namespace

const Format kBF16Format = {FormatId::kBF16,
                            "bf16",
                            DType::kBF16,
                            encode_16_bits<RowOrder::kPaired>,
                            decode<uint16_t, RowOrder::kPaired>,
                            fits<uint16_t>};
const Format kF16Format = {FormatId::kF16,
                           "f16",
                           DType::kF16,
                           encode_16_bits<RowOrder::kNatural>,
                           decode<uint16_t, RowOrder::kNatural>,
                           fits<uint16_t>};
const Format kF32Format = {
    FormatId::kF32, "f32", DType::kF32, encode_32_bits, decode<uint32_t, RowOrder::kNatural>, fits<uint32_t>};

}  // namespace zubda
