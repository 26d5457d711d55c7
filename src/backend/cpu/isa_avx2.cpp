#ifdef __x86_64__

#include <immintrin.h>

#include "backend/cpu/kernels/all.h"

namespace zubda::cpu {
namespace {

struct Avx2 : Vectors<8> {
  static constexpr size_t kTileRows = 3;
  static constexpr size_t kTileUnroll = 4;

  ZUBDA_INLINE static F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
  ZUBDA_INLINE static F32 max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
  /// Pins the sum to its register. Left to itself, GCC moves sums about and spills one from a full tile.
  ZUBDA_INLINE static void add_product(F32& sum, F32 a, F32 b) {
    F32 pinned = sum;
    asm("vfmadd231ps %2, %1, %0" : "+x"(pinned) : "x"(a), "x"(b));
    sum = pinned;
  }
  ZUBDA_INLINE static F32 load_f16(const uint16_t* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  ZUBDA_INLINE static void store_f16(uint16_t* to, F32 values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

const KernelTable& avx2_kernels() { return kKernelTable<Avx2>; }

}  // namespace zubda::cpu

#endif
