#include "formats/fp8.h"

#include "base/bits.h"
#include "formats/plain.h"

namespace zubda {
namespace {

using SixteenBytes = uint8_t __attribute__((vector_size(16)));

/// Interleaving the halves of a square four times transposes it.
void turn_bytes(SixteenBytes (&square)[16]) {
#pragma GCC unroll 4
  for (size_t round = 0; round < 4; ++round) {
    SixteenBytes mixed[16];
    for (size_t i = 0; i < 8; ++i) {
      mixed[2 * i] = __builtin_shufflevector(square[i], square[8 + i], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5,
                                             21, 6, 22, 7, 23);
      mixed[2 * i + 1] = __builtin_shufflevector(square[i], square[8 + i], 8, 24, 9, 25, 10, 26, 11, 27, 12,
                                                 28, 13, 29, 14, 30, 15, 31);
    }
    std::memcpy(square, mixed, sizeof mixed);
  }
}

size_t encode_fp8(const std::byte* values, PanelShape shape, std::byte* panel) {
  const size_t row_bytes = dtype_bytes(DType::kScaledFP8, shape.columns);
  for (size_t block = 0; block < row_bytes; block += kFP8BlockBytes) {
    for (size_t row = 0; row < kPanelRows; ++row)
      store(panel + block * kPanelRows + row * sizeof(float),
            row < shape.rows ? load<float>(values + row * row_bytes + block) : 0.0F);
    for (size_t at = block + sizeof(float); at < block + kFP8BlockBytes; at += 16) {
      for (size_t slot = 0; slot < kPanelRows; slot += 16) {
        SixteenBytes square[16];
        for (size_t i = 0; i < 16; ++i) {
          const size_t row = paired_row(slot + i);
          square[i] = row < shape.rows ? load<SixteenBytes>(values + row * row_bytes + at) : SixteenBytes{};
        }
        turn_bytes(square);
        for (size_t i = 0; i < 16; ++i) store(panel + (at + i) * kPanelRows + slot, square[i]);
      }
    }
  }
  return kPanelRows * row_bytes;
}

void decode_fp8(const std::byte* panel, PanelShape shape, std::byte* values) {
  const size_t row_bytes = dtype_bytes(DType::kScaledFP8, shape.columns);
  for (size_t slot = 0; slot < kPanelRows; ++slot) {
    const size_t row = paired_row(slot);
    for (size_t block = 0; row < shape.rows && block < row_bytes; block += kFP8BlockBytes) {
      store(values + row * row_bytes + block, load<float>(panel + block * kPanelRows + row * sizeof(float)));
      for (size_t at = block + sizeof(float); at < block + kFP8BlockBytes; ++at)
        values[row * row_bytes + at] = panel[at * kPanelRows + slot];
    }
  }
}

bool fits_fp8(std::span<const std::byte> panel, size_t columns) {
  return panel.size() >= plain_panel_bytes(DType::kScaledFP8, columns);
}

}  // namespace

const Format kFP8Format = {FormatId::kFP8, "FP8", DType::kScaledFP8, encode_fp8, decode_fp8, fits_fp8};

}  // namespace zubda
