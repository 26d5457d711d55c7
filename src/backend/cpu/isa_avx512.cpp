#ifdef __x86_64__

#include <immintrin.h>

#include "backend/cpu/kernels/all.h"

namespace zubda::cpu {
namespace {

struct Avx512 : Vectors<16> {
  static constexpr size_t kTileRows = 8;
  static constexpr size_t kTileUnroll = 2;
  // The masked conversions compile to the unmasked instructions, whose own intrinsics make GCC 12 warn.
  static constexpr __mmask16 kAllLanes = 0xFFFF;

  ZUBDA_INLINE static F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
  ZUBDA_INLINE static F32 load_f16(const uint16_t* from) {
    return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
  ZUBDA_INLINE static void store_f16(uint16_t* to, F32 values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

const KernelTable& avx512_kernels() { return kKernelTable<Avx512>; }

}  // namespace zubda::cpu

#endif
