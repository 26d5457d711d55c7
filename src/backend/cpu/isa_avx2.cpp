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
  ZUBDA_INLINE static F32 min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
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

  /// Keeps GCC from loading a vector again for each use.
  ZUBDA_INLINE static void pin(Bytes& bytes) { asm("" : "+x"(bytes)); }
  static constexpr size_t kIntegerTileRows = 2;
  static constexpr bool kDotTakesUnsigned = false;
  ZUBDA_INLINE static U32 extend_signs(const std::byte* from) {
    return U32(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
  }
  ZUBDA_INLINE static Bytes look_up(const uint8_t* table, Bytes indices) {
    return Bytes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), __m256i(indices)));
  }
  ZUBDA_INLINE static void dot(I32& sum, Bytes w, Bytes a) {
    const __m256i products =
        _mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(w), __m256i(a)), _mm256_set1_epi16(1));
    I32 pinned = sum;
    asm("vpaddd %1, %0, %0" : "+x"(pinned) : "x"(products));
    sum = pinned;
  }
  ZUBDA_INLINE static Bytes select_by_top_bit(Bytes clear, Bytes set, Bytes bits) {
    return Bytes(_mm256_blendv_epi8(__m256i(clear), __m256i(set), __m256i(bits)));
  }
  ZUBDA_INLINE static Bytes widen_bytes(const std::byte* from) {
    return Bytes(_mm256_cvtepi8_epi16(load<__m128i>(from)));
  }
  ZUBDA_INLINE static void dot_halves(I32& sum, Bytes a, Bytes b) {
    I32 pinned = sum;
    I32 products;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+x"(pinned), "=&x"(products) : "x"(a), "x"(b));
    sum = pinned;
  }
  ZUBDA_INLINE static void store_low_bytes(std::byte* to, U32 values) {
    const __m256i quads = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(to,
                    _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
  }
  ZUBDA_INLINE static void dot_signed(I32& sum, Bytes w, Bytes a) {
    dot(sum, Bytes(_mm256_abs_epi8(__m256i(w))), Bytes(_mm256_sign_epi8(__m256i(a), __m256i(w))));
  }

  static constexpr size_t kBlockTileRows = 4;
  static constexpr bool kManyRegisters = false, kFusesBlocks = true;
  ZUBDA_INLINE static Bytes multiply_pairs(Bytes w, Bytes a) {
    return Bytes(_mm256_maddubs_epi16(__m256i(w), __m256i(a)));
  }
  ZUBDA_INLINE static void add_pairs(Bytes& sum, Bytes w, Bytes a) {
    Bytes pinned = sum;
    Bytes products;
    asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0" : "+x"(pinned), "=&x"(products) : "x"(w), "x"(a));
    sum = pinned;
  }
  ZUBDA_INLINE static I32 widen_pairs(Bytes pairs) {
    return I32(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
  }
  ZUBDA_INLINE static U32 extend_halves(const std::byte* from) {
    return U32(_mm256_cvtepu16_epi32(load<__m128i>(from)));
  }
  ZUBDA_INLINE static void finish(F32& value) { asm volatile("" : "+x"(value)); }
  /// Keeps GCC from reordering a full tile's work, which would spill.
  ZUBDA_INLINE static void settle(Bytes& value) { asm volatile("" : "+x"(value)); }
  template <size_t kEntries>
  ZUBDA_INLINE static U32 gather_pairs(const uint16_t* table, U32 indices) {
    const auto* words = reinterpret_cast<const int*>(table);
    const auto low = U32(_mm256_i32gather_epi32(words, __m256i(indices & 0xFFFF), 2));
    return (low & 0xFFFF) | U32(_mm256_i32gather_epi32(words, __m256i(indices >> 16), 2)) << 16;
  }
  /// Byte kByte of each lane, four times.
  template <uint32_t kByte>
  ZUBDA_INLINE static Bytes repeat_byte(U32 words) {
    return Bytes(
        _mm256_shuffle_epi8(__m256i(words), __m256i((U32{0, 4, 8, 12, 0, 4, 8, 12} + kByte) * 0x01010101U)));
  }
  /// `value` in the bytes that have their one wanted bit, and zero in the others.
  ZUBDA_INLINE static Bytes where_set(Bytes bits, Bytes wanted, uint8_t value) {
    return Bytes((bits & wanted) == wanted) & value;
  }
};

struct Avx2Vnni : Avx2 {
  static constexpr size_t kIntegerTileRows = 3;
  static constexpr size_t kBlockTileRows = 6;
  static constexpr bool kDotTakesUnsigned = true;
  ZUBDA_INLINE static void dot(I32& sum, Bytes w, Bytes a) {
    I32 pinned = sum;
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(pinned) : "x"(w), "x"(a));
    sum = pinned;
  }
};

}  // namespace

const KernelTable& avx2_kernels(bool dot) { return dot ? kKernelTable<Avx2, Avx2Vnni> : kKernelTable<Avx2>; }

}  // namespace zubda::cpu

#endif
