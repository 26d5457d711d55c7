#pragma once

#include "backend/cpu/kernels/vectors.h"
#include "base/float16.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace zubda::cpu {

/// The operations of an instruction set, at any vector length, from what every 64-bit CPU has.
template <size_t kLaneCount>
struct PortableVectors : Vectors<kLaneCount> {
  using F32 = typename Vectors<kLaneCount>::F32;

  [[gnu::noinline]] static F32 fma_by_lane(F32 a, F32 b, F32 c) {
    for (size_t lane = 0; lane < kLaneCount; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
  }

  [[gnu::noinline]] static F32 fma(F32 a, F32 b, F32 c) {
#ifdef __SSE2__
    // Without the instruction: a double holds the product exactly, and rounding the sum twice is wrong only
    // where the first rounding ends halfway between two floats, or the float is subnormal.
    if constexpr (kLaneCount == 4) {
      const auto upper = [](__m128 v) { return _mm_cvtps_pd(_mm_movehl_ps(v, v)); };
      const __m128d first = _mm_cvtps_pd(a) * _mm_cvtps_pd(b) + _mm_cvtps_pd(c);
      const __m128d second = upper(a) * upper(b) + upper(c);

      const I32 low = __builtin_shufflevector(I32(first), I32(second), 0, 2, 4, 6);
      const I32 high = __builtin_shufflevector(I32(first), I32(second), 1, 3, 5, 7) & 0x7FFFFFFF;
      const I32 doubtful = ((low & 0x1FFFFFFF) == 0x10000000) | ((high > 0) & (high < (1023 - 126) << 20));
      if (_mm_movemask_ps(__m128(doubtful)) == 0)
        return _mm_movelh_ps(_mm_cvtpd_ps(first), _mm_cvtpd_ps(second));
    }
#endif
    return fma_by_lane(a, b, c);
  }

  [[gnu::noinline]] static F32 load_f16(const uint16_t* from) {
    F32 values;
    for (size_t lane = 0; lane < kLaneCount; ++lane) values[lane] = f16_to_float(from[lane]);
    return values;
  }

  static constexpr size_t kIntegerTileRows = 1;
  static constexpr size_t kBlockTileRows = 1;
  static constexpr bool kManyRegisters = false, kFusesBlocks = false;
  static constexpr bool kDotTakesUnsigned = false;
  using Bytes = typename Vectors<kLaneCount>::Bytes;
  using I32 = typename Vectors<kLaneCount>::I32;

  [[gnu::noinline]] static Bytes look_up(const uint8_t* table, Bytes indices) {
    for (size_t i = 0; i < sizeof indices; ++i) indices[i] = table[indices[i]];
    return indices;
  }
  [[gnu::noinline]] static void dot(I32& sum, Bytes w, Bytes a) {
    using I16 = typename VectorOf<int16_t, sizeof(Bytes)>::Type;
    using U16 = typename Vectors<kLaneCount>::U16;
    using U32 = typename Vectors<kLaneCount>::U32;
    const auto pairs =
        U32(U16((I16(U16(w) << 8) >> 8) * (I16(U16(a) << 8) >> 8)) + U16((I16(w) >> 8) * (I16(a) >> 8)));
    sum = I32(U32(sum) + U32((I32(pairs << 16) >> 16) + (I32(pairs) >> 16)));
  }
  static void dot_signed(I32& sum, Bytes w, Bytes a) { dot(sum, w, a); }

  static void store_f16(uint16_t* to, F32 values) {
    for (size_t lane = 0; lane < kLaneCount; ++lane) to[lane] = float_to_f16(values[lane]);
  }
};

}  // namespace zubda::cpu
