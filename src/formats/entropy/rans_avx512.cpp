#include <algorithm>

#include "base/bits.h"
#include "formats/entropy/rans_simd.h"

#ifdef __x86_64__
#if !defined(__clang__) && __GNUC__ < 13
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // Falsely, inside GCC 12's own intrinsics.
#endif
#include <immintrin.h>

namespace zubda::rans::avx512 {
namespace {

#define ZUBDA_VBMI2 [[gnu::target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,avx512bitalg,popcnt")]]

constexpr size_t kMostSymbols = 64;
using U16 = uint16_t __attribute__((vector_size(64)));
using U32 = uint32_t __attribute__((vector_size(64)));

bool suits(const Frequencies& frequencies) {
  return __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2") &&
         __builtin_cpu_supports("avx512bitalg") &&
         frequencies.size() - std::ranges::count(frequencies, 0) <= kMostSymbols;
}

/// The symbols that occur, known by their ranks.
struct alignas(64) Alphabet {
  explicit Alphabet(const Frequencies& all) {
    for (uint32_t symbol = 0, rank = 0, start = 0; symbol < all.size(); start += all[symbol++]) {
      if (all[symbol] == 0) continue;
      ranks[symbol] = rank;
      symbols[rank] = symbol;
      frequencies[rank] = all[symbol];
      starts[rank] = start;
      if (rank++ != 0) boundaries[start / 16] |= 1 << start % 16;
    }
    for (size_t word = 1; word < boundaries.size(); ++word)
      boundaries_before[word] = boundaries_before[word - 1] + std::popcount(boundaries[word - 1]);
  }

  std::array<uint8_t, 256> ranks{};
  std::array<uint8_t, kMostSymbols> symbols{};
  std::array<uint16_t, kMostSymbols> frequencies{};
  std::array<uint16_t, kMostSymbols> starts{};
  /// A bit for each slot but the first, set where a symbol starts. A slot's rank is the count up to it.
  std::array<uint16_t, kScale / 16> boundaries{};
  std::array<uint8_t, kScale / 16> boundaries_before{};
};

/// Each lane's entry, of kCount. Higher bits of an index are ignored, and so is the high byte of a byte
/// entry.
template <size_t kCount, typename Entry>
ZUBDA_VBMI2 inline U16 entries_at(const Entry* table, U16 indices) {
  if constexpr (kCount * sizeof(Entry) > 2 * sizeof(U16)) {
    constexpr uint16_t kHalf = kCount / 2;
    return U16(_mm512_mask_blend_epi16(_mm512_test_epi16_mask(__m512i(indices), _mm512_set1_epi16(kHalf)),
                                       __m512i(entries_at<kHalf>(table, indices)),
                                       __m512i(entries_at<kHalf>(table + kHalf, indices))));
  } else {
    const __m512i low = _mm512_load_si512(table);
    const __m512i high = _mm512_load_si512(table + kCount / 2);
    return U16(sizeof(Entry) == 1 ? _mm512_permutex2var_epi8(low, __m512i(indices), high)
                                  : _mm512_permutex2var_epi16(low, __m512i(indices), high));
  }
}

/// Half of the lanes, as 32 bits each.
ZUBDA_VBMI2 inline U32 widened(U16 lanes, size_t half) {
  return U32(_mm512_cvtepu16_epi32(half == 0 ? _mm512_castsi512_si256(__m512i(lanes))
                                             : _mm512_extracti64x4_epi64(__m512i(lanes), 1)));
}

ZUBDA_VBMI2 void encode_vbmi2(std::span<const uint8_t> symbols, const Alphabet& alphabet, States& states,
                              std::byte*& words) {
  U32 lanes[2];
  std::memcpy(lanes, &states, sizeof states);
  std::byte* next = words;
  for (size_t end = symbols.size(); end > 0; end -= kStates) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&symbols[end - kStates]));
    const U16 ranks = entries_at<256>(alphabet.ranks.data(), U16(_mm512_cvtepu8_epi16(bytes)));
    const U16 frequencies = entries_at<kMostSymbols>(alphabet.frequencies.data(), ranks);
    const U16 starts = entries_at<kMostSymbols>(alphabet.starts.data(), ranks);
#pragma GCC unroll 2
    for (size_t half = 2; half-- > 0;) {
      const U32 frequency = widened(frequencies, half);
      const auto state = __m512i(lanes[half]);
      const __mmask16 full = _mm512_cmpge_epu32_mask(state, __m512i(frequency << (32 - kScaleBits)));
      const int count = __builtin_popcount(full);
      next -= sizeof(uint16_t) * count;
      _mm512_mask_storeu_epi16(
          next, (1U << count) - 1,
          _mm512_castsi256_si512(_mm512_cvtepi32_epi16(_mm512_maskz_compress_epi32(full, state))));
      lanes[half] = U32(_mm512_mask_srli_epi32(state, full, state, 16));
      push_symbols(lanes[half], frequency, widened(starts, half));
    }
  }
  words = next;
  std::memcpy(&states, lanes, sizeof states);
}

ZUBDA_VBMI2 size_t decode_vbmi2(std::span<const std::byte>& words, const Alphabet& alphabet, States& states,
                                std::span<uint8_t> symbols) {
  // The states are kept as halves, so that one vector has a lane for each.
  U16 low;
  U16 high;
  for (size_t i = 0; i < kStates; ++i) {
    low[i] = states[i];
    high[i] = states[i] >> 16;
  }
  const __m512i by_rank = _mm512_load_si512(&alphabet.symbols);
  const std::byte* next = words.data();
  const std::byte* const end = next + words.size();
  size_t at = 0;
  for (; at + kStates <= symbols.size() && end - next >= static_cast<ptrdiff_t>(sizeof(U16)); at += kStates) {
    const U16 word = low >> 4;
    const U16 passed = entries_at<kScale / 16>(alphabet.boundaries.data(), word) << (~low & 15);
    const U16 ranks = entries_at<kScale / 16>(alphabet.boundaries_before.data(), word) +
                      U16(_mm512_popcnt_epi16(__m512i(passed)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(&symbols[at]),
                        _mm512_cvtepi16_epi8(_mm512_permutexvar_epi8(__m512i(ranks), by_rank)));

    const U16 frequency = entries_at<kMostSymbols>(alphabet.frequencies.data(), ranks);
    const U16 within = low % kScale - entries_at<kMostSymbols>(alphabet.starts.data(), ranks);
    const U16 quotient = high << (16 - kScaleBits) | low >> kScaleBits;  // Its low 16 bits of 20.
    high = U16(_mm512_mulhi_epu16(__m512i(frequency), __m512i(quotient))) + frequency * (high >> kScaleBits);
    low = frequency * quotient + within;
    high = low < within ? high + 1 : high;

    const __mmask32 empty = _mm512_testn_epi16_mask(__m512i(high), __m512i(high));
    high = U16(_mm512_mask_mov_epi16(__m512i(high), empty, __m512i(low)));
    low = U16(_mm512_mask_expand_epi16(__m512i(low), empty, _mm512_loadu_si512(next)));
    next += sizeof(uint16_t) * __builtin_popcount(empty);
  }
  words = {next, end};
  for (size_t i = 0; i < kStates; ++i) states[i] = uint32_t{high[i]} << 16 | low[i];
  return at;
}

}  // namespace

size_t encode_rounds(std::span<const uint8_t> symbols, const Frequencies& frequencies, States& states,
                     std::byte*& words) {
  if (!suits(frequencies)) return symbols.size();
  encode_vbmi2(symbols, Alphabet(frequencies), states, words);
  return 0;
}

size_t decode_rounds(std::span<const std::byte>& words, const Frequencies& frequencies, States& states,
                     std::span<uint8_t> symbols) {
  return suits(frequencies) ? decode_vbmi2(words, Alphabet(frequencies), states, symbols) : 0;
}

}  // namespace zubda::rans::avx512
#endif
