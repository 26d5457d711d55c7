#pragma once

#include <array>
#include <cstdint>

// The value of each code, fitted to normally distributed groups of 64 by Lloyd's method with the scale search
// in the loop. They lean to one side, since a scale's sign can turn that side to a group's largest weight.
// Below 8 bits they lie in [-64, 63], so that two products with an int8 activation never saturate 16 bits.

namespace zubda::quant {

template <size_t kCount>
constexpr std::array<int8_t, kCount> evenly_spaced(int first, int step) {
  std::array<int8_t, kCount> levels{};
  for (size_t code = 0; code < kCount; ++code)
    levels[code] = static_cast<int8_t>(first + step * static_cast<int>(code));
  return levels;
}

template <int kBits>
inline constexpr std::array<int8_t, 1 << kBits> kLevels = {};
template <>
inline constexpr std::array<int8_t, 8> kLevels<3> = {-64, -39, -22, -9, 4, 17, 31, 51};
template <>
inline constexpr std::array<int8_t, 16> kLevels<4> = {-64, -48, -37, -29, -22, -16, -10, -4,
                                                      2,   8,   14,  20,  27,  35,  45,  58};
template <>
inline constexpr std::array<int8_t, 32> kLevels<5> = {-64, -54, -47, -42, -37, -32, -28, -25, -22, -18, -15,
                                                      -12, -9,  -6,  -4,  -1,  2,   5,   8,   11,  13,  16,
                                                      19,  22,  25,  29,  32,  37,  41,  46,  53,  60};
template <>
inline constexpr std::array<int8_t, 64> kLevels<6> = evenly_spaced<64>(-64, 2);
/// Codes are stored less 128, as signed bytes. -128 is never written.
template <>
inline constexpr std::array<int8_t, 256> kLevels<8> = evenly_spaced<256>(-128, 1);

/// A trellis format has two levels for each code, and which of them applies depends on earlier codes.
template <int kBits>
inline constexpr std::array<int8_t, 2 << kBits> kTrellisLevels = {};
template <>
inline constexpr std::array<int8_t, 8> kTrellisLevels<2> = {-63, -36, -21, -8, 4, 16, 30, 52};
template <>
inline constexpr std::array<int8_t, 16> kTrellisLevels<3> = {-63, -44, -33, -25, -19, -14, -8, -4,
                                                             1,   6,   11,  16,  22,  29,  38, 51};
template <>
inline constexpr std::array<int8_t, 32> kTrellisLevels<4> = {
    -62, -51, -43, -36, -31, -27, -24, -21, -18, -15, -13, -11, -8, -6, -4, -2,
    0,   2,   4,   6,   8,   10,  12,  15,  17,  20,  22,  26,  29, 34, 39, 47};
/// The standard deviation of the weights that those levels suit, by bits.
inline constexpr std::array<float, 5> kTrellisDeviations = {0, 0, 31, 24, 20};

}  // namespace zubda::quant
