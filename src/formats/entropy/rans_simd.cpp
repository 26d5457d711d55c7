#include "formats/entropy/rans_simd.h"

#include <algorithm>

#include "base/bits.h"

#ifdef __x86_64__
#include <immintrin.h>

namespace zubda::rans {
namespace {

#define ZUBDA_AVX2 [[gnu::target("avx2,popcnt")]]

constexpr size_t kLanes = 8;
constexpr size_t kVectors = kStates / kLanes;
using U32 = uint32_t __attribute__((vector_size(32)));
using I32 = int32_t __attribute__((vector_size(32)));
using LaneOrders = std::array<std::array<uint32_t, kLanes>, 1 << kLanes>;

/// By the mask of lanes that need a word: which of the next words each lane takes.
alignas(32) constexpr LaneOrders kSpread = [] {
  LaneOrders orders{};
  for (uint32_t mask = 0; mask < orders.size(); ++mask) {
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      orders[mask][lane] = std::popcount(mask & ((1U << lane) - 1));
  }
  return orders;
}();

/// By the mask of lanes that give a word: those lanes, in order, at the top of the vector.
alignas(32) constexpr LaneOrders kGatherAtTop = [] {
  LaneOrders orders{};
  for (uint32_t mask = 0; mask < orders.size(); ++mask) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      if ((mask >> lane & 1) != 0) orders[mask][kLanes - std::popcount(mask >> lane)] = lane;
    }
  }
  return orders;
}();

ZUBDA_AVX2 inline __m256i load_lanes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
/// Not the gather instruction, which the microcode of many Intel CPUs makes several times slower.
ZUBDA_AVX2 inline U32 look_up(const uint32_t* table, U32 indices) {
  asm("" : "+m"(indices));  // Loading a lane is cheaper than extracting it.
  const auto* entries = reinterpret_cast<const int*>(table);
  __m256i each[kLanes];
#pragma GCC unroll 8
  for (size_t lane = 0; lane < kLanes; ++lane) each[lane] = _mm256_set1_epi32(entries[indices[lane]]);
#pragma GCC unroll 4
  for (size_t lane = 0; lane < kLanes; lane += 2)
    each[lane] = _mm256_blend_epi32(each[lane], each[lane + 1], 0xAA);
  return U32(_mm256_blend_epi32(_mm256_blend_epi32(each[0], each[2], 0xCC),
                                _mm256_blend_epi32(each[4], each[6], 0xCC), 0xF0));
}
ZUBDA_AVX2 inline unsigned mask_of(I32 condition) { return _mm256_movemask_ps(__m256(condition)); }

/// Writes the low halves of the states in `full` below `words`.
ZUBDA_AVX2 inline void spill(U32 state, I32 full, std::byte*& words) {
  const unsigned mask = mask_of(full);
  const __m256i spilt = _mm256_permutevar8x32_epi32(__m256i(state & 0xFFFF), load_lanes(&kGatherAtTop[mask]));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(words) - 1,
                   _mm_packus_epi32(_mm256_castsi256_si128(spilt), _mm256_extracti128_si256(spilt, 1)));
  words -= sizeof(uint16_t) * __builtin_popcount(mask);
}

ZUBDA_AVX2 void encode_avx2(std::span<const uint8_t> symbols, const EncodeTable& table, States& states,
                            std::byte*& words) {
  // Looking up, updating and spilling are separate loops over a batch, since together their long chains of
  // dependent instructions fill the CPU's queues.
  constexpr size_t kBatch = 32 * kVectors;
  U32 lanes[kVectors];
  std::memcpy(lanes, &states, sizeof states);
  std::byte* next = words;
  for (size_t end = symbols.size(); end > 0;) {
    const size_t vectors = std::min(kBatch, end / kLanes);
    end -= vectors * kLanes;
    U32 entries[kBatch];
    U32 before[kBatch];
    I32 full[kBatch];
    auto* flat = reinterpret_cast<std::byte*>(entries);
#pragma GCC unroll 8
    for (size_t i = 0; i < vectors * kLanes; ++i) store(flat + i * sizeof(uint32_t), table[symbols[end + i]]);
    for (size_t round = vectors; round > 0; round -= kVectors) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kVectors; ++i) {
        const size_t at = round - kVectors + i;
        before[at] = lanes[i];
        full[at] = I32(lanes[i] >> (32 - kScaleBits)) >= I32(entries[at] & 0xFFFF);
        lanes[i] >>= U32(full[at] & 16);
        push_symbols(lanes[i], entries[at] & 0xFFFF, entries[at] >> 16);
      }
    }
#pragma GCC unroll 4
    for (size_t at = vectors; at-- > 0;) spill(before[at], full[at], next);
  }
  words = next;
  std::memcpy(&states, lanes, sizeof states);
}

ZUBDA_AVX2 size_t decode_avx2(std::span<const std::byte>& words, const DecodeTable& table, States& states,
                              std::span<uint8_t> symbols) {
  U32 lanes[kVectors];
  std::memcpy(lanes, &states, sizeof states);
  const std::byte* next = words.data();
  const std::byte* const end = next + words.size();
  size_t at = 0;
  for (; at + kStates <= symbols.size() && end - next >= static_cast<ptrdiff_t>(kStates * sizeof(uint16_t));
       at += kStates) {
    U32 entries[kVectors];
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) entries[i] = look_up(table.data(), lanes[i] % kScale);
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) {
      const U32 state = (entries[i] >> 20) * (lanes[i] >> kScaleBits) + (entries[i] >> 8) % kScale;
      const I32 low = state >> 16 == 0;
      const unsigned mask = mask_of(low);
      const __m256i fresh = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(next)));
      next += sizeof(uint16_t) * __builtin_popcount(mask);
      lanes[i] =
          low ? state << 16 | U32(_mm256_permutevar8x32_epi32(fresh, load_lanes(&kSpread[mask]))) : state;
    }
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packus_epi32(__m256i(entries[0] & 0xFF), __m256i(entries[1] & 0xFF)),
                            _mm256_packus_epi32(__m256i(entries[2] & 0xFF), __m256i(entries[3] & 0xFF)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(&symbols[at]),
                        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  words = {next, end};
  std::memcpy(&states, lanes, sizeof states);
  return at;
}

}  // namespace

size_t encode_rounds(std::span<const uint8_t> symbols, const EncodeTable& table, States& states,
                     std::byte*& words) {
  if (!__builtin_cpu_supports("avx2")) return symbols.size();
  encode_avx2(symbols, table, states, words);
  return 0;
}

size_t decode_rounds(std::span<const std::byte>& words, const DecodeTable& table, States& states,
                     std::span<uint8_t> symbols) {
  return __builtin_cpu_supports("avx2") ? decode_avx2(words, table, states, symbols) : 0;
}

}  // namespace zubda::rans
#endif
