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

  static constexpr size_t kIntegerTileRows = 4;
  static constexpr bool kDotTakesUnsigned = false;
  ZUBDA_INLINE static U32 extend_signs(const std::byte* from) {
    return U32(_mm512_maskz_cvtepi8_epi32(kAllLanes, load<__m128i>(from)));
  }
  ZUBDA_INLINE static Bytes look_up(const uint8_t* table, Bytes indices) {
    return Bytes(
        _mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(kAllLanes, load<__m128i>(table)), __m512i(indices)));
  }
  ZUBDA_INLINE static void dot(I32& sum, Bytes w, Bytes a) {
    const __m512i products =
        _mm512_madd_epi16(_mm512_maddubs_epi16(__m512i(w), __m512i(a)), _mm512_set1_epi16(1));
    I32 pinned = sum;
    asm("vpaddd %1, %0, %0" : "+v"(pinned) : "v"(products));
    sum = pinned;
  }
  ZUBDA_INLINE static Bytes widen_bytes(const std::byte* from) {
    return Bytes(_mm512_cvtepi8_epi16(load<__m256i>(from)));
  }
  ZUBDA_INLINE static void dot_halves(I32& sum, Bytes a, Bytes b) {
    I32 pinned = sum;
    I32 products;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(pinned), "=&v"(products) : "v"(a), "v"(b));
    sum = pinned;
  }
  ZUBDA_INLINE static void store_low_bytes(std::byte* to, U32 values) {
    store(to, _mm512_maskz_cvtepi32_epi8(kAllLanes, __m512i(values)));
  }
  ZUBDA_INLINE static void dot_signed(I32& sum, Bytes w, Bytes a) {
    dot(sum, w > 127 ? -w : w, w > 127 ? -a : a);
  }

  static constexpr size_t kBlockTileRows = 4;
  static constexpr bool kManyRegisters = true, kFusesBlocks = false;
  ZUBDA_INLINE static Bytes multiply_pairs(Bytes w, Bytes a) {
    return Bytes(_mm512_maddubs_epi16(__m512i(w), __m512i(a)));
  }
  ZUBDA_INLINE static void add_pairs(Bytes& sum, Bytes w, Bytes a) {
    Bytes pinned = sum;
    Bytes products;
    asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0" : "+v"(pinned), "=&v"(products) : "v"(w), "v"(a));
    sum = pinned;
  }
  ZUBDA_INLINE static I32 widen_pairs(Bytes pairs) {
    return I32(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi16(1)));
  }
  ZUBDA_INLINE static U32 extend_halves(const std::byte* from) {
    return U32(_mm512_maskz_cvtepu16_epi32(kAllLanes, load<__m256i>(from)));
  }
  ZUBDA_INLINE static void finish(F32& value) { asm volatile("" : "+v"(value)); }
  ZUBDA_INLINE static void settle(Bytes& value) { asm volatile("" : "+v"(value)); }
  /// A tree of permutations of 64 entries each, which is several times as fast as the gather instruction.
  template <size_t kEntries>
  ZUBDA_INLINE static U32 gather_pairs(const uint16_t* table, U32 indices) {
    if constexpr (kEntries == 64) {
      return U32(
          _mm512_permutex2var_epi16(load<__m512i>(table), __m512i(indices), load<__m512i>(table + 32)));
    } else {
      constexpr size_t kHalf = kEntries / 2;
      return U32(_mm512_mask_blend_epi16(_mm512_test_epi16_mask(__m512i(indices), _mm512_set1_epi16(kHalf)),
                                         __m512i(gather_pairs<kHalf>(table, indices)),
                                         __m512i(gather_pairs<kHalf>(table + kHalf, indices))));
    }
  }
  template <uint32_t kByte>
  ZUBDA_INLINE static Bytes repeat_byte(U32 words) {
    constexpr U32 kLaneStarts = {0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12};
    return Bytes(_mm512_shuffle_epi8(__m512i(words), __m512i((kLaneStarts + kByte) * 0x01010101U)));
  }
  ZUBDA_INLINE static Bytes where_set(Bytes bits, Bytes wanted, uint8_t value) {
    return Bytes(_mm512_maskz_mov_epi8(_mm512_test_epi8_mask(__m512i(bits), __m512i(wanted)),
                                       __m512i(Bytes{} + value)));
  }
};

struct Avx512Vnni : Avx512 {
  static constexpr size_t kIntegerTileRows = 8;
  static constexpr size_t kBlockTileRows = 6;
  static constexpr bool kFusesBlocks = true;
  static constexpr bool kDotTakesUnsigned = true;
  ZUBDA_INLINE static void dot(I32& sum, Bytes w, Bytes a) {
    I32 pinned = sum;
    asm("vpdpbusd %2, %1, %0" : "+v"(pinned) : "v"(w), "v"(a));
    sum = pinned;
  }
};

}  // namespace

const KernelTable& avx512_kernels(bool dot) {
  return dot ? kKernelTable<Avx512, Avx512Vnni> : kKernelTable<Avx512>;
}

}  // namespace zubda::cpu

#endif
