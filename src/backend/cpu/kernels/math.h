#pragma once

#include "backend/cpu/kernels/vectors.h"

namespace zubda::cpu {

/// e^x with a relative error under 3e-7, for x <= 88. It is 0 below -87, exactly 1 at 0, and NaN for NaN.
template <typename Isa>
ZUBDA_INLINE typename Isa::F32 exp(typename Isa::F32 x) {
  using F32 = typename Isa::F32;
  using U32 = typename Isa::U32;
  // Adding 1.5 * 2^23 rounds to a whole number of octaves, and leaves that number, biased, in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const F32 biased = Isa::fma(x, Isa::broadcast(0x1.715476p0F), Isa::broadcast(kRounder));
  const F32 octaves = biased - kRounder;
  F32 rest = Isa::fma(octaves, Isa::broadcast(-0x1.62e4p-1F), x);
  rest = Isa::fma(octaves, Isa::broadcast(-0x1.7f7d1cp-20F), rest);

  // A least-maximum fit of e^r for |r| <= ln(2) / 2.
  F32 sum = Isa::broadcast(0x1.0fa822p-7F);
  sum = Isa::fma(sum, rest, Isa::broadcast(0x1.573a6cp-5F));
  sum = Isa::fma(sum, rest, Isa::broadcast(0x1.555a6cp-3F));
  sum = Isa::fma(sum, rest, Isa::broadcast(0x1.fffdc6p-2F));
  sum = Isa::fma(sum, rest, Isa::broadcast(0x1.fffff6p-1F));
  sum = Isa::fma(sum, rest, Isa::broadcast(1));
  return F32(U32(sum * F32(U32(biased) << 23)) & ~U32(x < -87.0F));
}

/// 1 / (1 + e^-x) times `scale`.
template <typename Isa>
ZUBDA_INLINE typename Isa::F32 scaled_sigmoid(typename Isa::F32 x, typename Isa::F32 scale) {
  return scale / (exp<Isa>(-Isa::max(Isa::broadcast(-88), x)) + 1.0F);
}

/// Folds a column's 32 values in halves, 16 with 16 and so on: one order for every vector length.
template <typename Isa, typename Combine>
ZUBDA_INLINE float fold(Column<Isa> column, const Combine& combine) {
#pragma GCC unroll 4
  for (size_t half = Isa::kPerColumn / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
    for (size_t i = 0; i < half; ++i) column.part[i] = combine(column.part[i], column.part[i + half]);
  }
  using Quad = VectorOf<float, 16>::Type;
  Quad quads[Isa::kLanes / 4];
  std::memcpy(quads, &column.part[0], sizeof quads);
  if constexpr (Isa::kLanes == 16) {
    quads[0] = combine(quads[0], quads[2]);
    quads[1] = combine(quads[1], quads[3]);
  }
  if constexpr (Isa::kLanes >= 8) quads[0] = combine(quads[0], quads[1]);
  return combine(combine(quads[0][0], quads[0][2]), combine(quads[0][1], quads[0][3]));
}

template <typename Isa>
ZUBDA_INLINE float sum_of(const Column<Isa>& column) {
  return fold<Isa>(column, [](auto a, auto b) ZUBDA_INLINE_LAMBDA { return a + b; });
}

template <typename Isa>
ZUBDA_INLINE float max_of(const Column<Isa>& column) {
  return fold<Isa>(column, [](auto a, auto b) ZUBDA_INLINE_LAMBDA { return a > b ? a : b; });
}

}  // namespace zubda::cpu
