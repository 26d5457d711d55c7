#pragma once

#include "backend/cpu/kernel_table.h"
#include "backend/cpu/kernels/tile.h"

// Every output is one chain of fused multiply-adds from zero over the columns in order, whichever of these
// kernels computes it.

namespace zubda::cpu {

template <typename Isa, typename Reader, size_t kTokens>
void multiply_panel(const std::byte* panel, size_t columns, const float* in, size_t stride, float* out) {
  Column<Isa> sums[kTokens] = {};
  Reader::read(panel, nullptr, columns, [&](size_t index, const Column<Isa>& column) ZUBDA_INLINE_LAMBDA {
    unrolled<kTokens>([&](auto token) ZUBDA_INLINE_LAMBDA {
      const auto input = Isa::broadcast(in[token * stride + index]);
      unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
        sums[token].part[i] = Isa::fma(column.part[i], input, sums[token].part[i]);
      });
    });
  });
  unrolled<kTokens>([&](auto token)
                        ZUBDA_INLINE_LAMBDA { store_column<Isa>(out + token * kPanelRows, sums[token]); });
}

template <typename Isa, typename Reader>
const std::byte* decode_columns(const std::byte* panel, const std::byte* resume, size_t columns, float* out) {
  return Reader::read(panel, resume, columns,
                      [out](size_t index, const Column<Isa>& column)
                          ZUBDA_INLINE_LAMBDA { store_column<Isa>(out + index * kPanelRows, column); });
}

template <typename Isa>
void multiply_block(const float* block, size_t columns, const float* in, size_t tokens, bool accumulate,
                    float* sums, const std::byte* upcoming) {
  constexpr size_t kRows = Isa::kTileRows;
  constexpr size_t kUpcomingLines = kBlockColumns * kPanelRows * sizeof(uint16_t) / kCacheLineBytes;
  const size_t lines_per_tile = smaller(divide_up(kUpcomingLines, divide_up(tokens, kRows)), 32);
  for (size_t token = 0; token < tokens; token += kRows) {
    for (size_t line = 0; line < lines_per_tile; ++line, upcoming += kCacheLineBytes)
      __builtin_prefetch(upcoming, 0, 2);
    const TileProduct<float> product = {
        block,      columns,   in + token * kBlockColumns, kBlockColumns, sums + token * kPanelRows,
        kPanelRows, accumulate};
    prefetch<kRows * kPanelRows * sizeof(float)>(product.out + kRows * kPanelRows);
    multiply_rows<Isa, round_up(kRows * sizeof(float), 16)>(product, tokens - token,
                                                            product.in + kRows * kBlockColumns);
  }
}

}  // namespace zubda::cpu
