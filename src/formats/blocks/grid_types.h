#pragma once

#include "formats/blocks/grids.h"
#include "formats/blocks/unpacker.h"

// Types that name 4 or 8 columns at once, as a point of a grid, with their signs beside it. A column's level
// and its sign, in bit 3, then index a table of codes.

namespace zubda::blocks {

/// A point holds the levels of 8 columns in 2 bits each, or of 4 in 4 bits. Even columns are in its low byte.
template <size_t kPoints>
struct Grid {
  constexpr Grid(const uint16_t (&packed)[kPoints], int columns) {
    const int bits = 16 / columns;
    for (size_t point = 0; point < kPoints; ++point) {
      for (int column = 0; column < columns; ++column)
        points[point] |= (packed[point] >> column * bits & ((1U << bits) - 1))
                         << (column % 2 * 8 + column / 2 * bits);
    }
  }
  alignas(kCacheLineBytes) uint16_t points[kPoints + 1] = {};
};

/// The levels of a quad, in bytes, from the bits of a pair of points that begin at kFrom.
template <size_t kBits, size_t kFrom, typename U32>
[[gnu::always_inline]] inline U32 levels_at(U32 points) {
  const U32 bits = points >> kFrom & ((1U << 2 * kBits) - 1) * 0x101;
  return (bits | bits << (16 - kBits)) & ((1U << kBits) - 1) * 0x01010101U;
}

/// The same for point kPoint of four, whose indices have their low bits in the bytes of `low`. high(point)
/// gives the other bits. kFirst is the quad's first column in the point.
template <size_t kBits, size_t kPoint, size_t kFirst>
[[gnu::always_inline]] inline auto levels_of(const auto& in, const auto& grid, auto low, const auto& high) {
  constexpr uint32_t kFirstOfPair = kPoint % 2;
  const auto indices =
      (low >> 8 * kFirstOfPair & 0xFF00FFU) | high(kFirstOfPair) << 8 | high(kFirstOfPair + 2) << 24;
  return levels_at<kBits, kPoint / 2 * 16 + kFirst / 2 * kBits>(in.gather_pairs(grid, indices));
}

constexpr auto kNoHighBits = [](uint32_t /*point*/) ZUBDA_UNPACK_LAMBDA { return 0U; };

/// Gives each byte of 7 signs an eighth, which makes their parity even.
template <typename U32>
[[gnu::always_inline]] inline U32 with_eighth_signs(U32 signs) {
  U32 parity = signs ^ signs << 4;
  parity ^= parity << 2;
  return signs | ((parity ^ parity << 1) & 0x80808080U);
}

/// The same for four sets of 7 signs that follow each other with no gap.
template <typename U32>
[[gnu::always_inline]] inline U32 with_parity(U32 sevens) {
  const U32 pairs = (sevens & 0x3FFFU) | (sevens << 2 & 0x3FFF0000U);
  return with_eighth_signs((pairs & 0x7F007FU) | (pairs << 1 & 0x7F007F00U));
}

template <size_t kRow>
struct GridUnpacker : Unpacker<kRow> {
  static constexpr bool kFused = false;
};

template <size_t kRow>
struct TwoBitGrid : GridUnpacker<kRow> {
  static constexpr int kZero = 64, kMaxCode = 107;
  static constexpr Levels kLevels = make_levels({8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43}, kZero);
  ZUBDA_UNPACK auto scale_of(const auto& in, auto four_bits) {
    return in.f16(0) * to_float(in, 2 * four_bits + 1) * 0.125F;
  }
  /// The signs begin at bit kSign.
  template <size_t kSign>
  ZUBDA_UNPACK auto codes_of(const auto& in, auto levels, auto signs) {
    return in.look_up(kLevels.codes, levels | in.template spread_bits<kSign>(signs, 8));
  }
};

/// f16 scale, then for each group u8 points[4] and a u32 of 4 x 7 signs and a scale
struct IQ2_XXS : TwoBitGrid<row_named("IQ2_XXS")> {
  static constexpr Grid kGrid = {kIq2XxsGrid, 8};
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) { return scale_of(in, in.word(6 + 8 * span) >> 28); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    const auto levels =
        levels_of<2, kQuad / 2, kQuad % 2 * 4>(in, kGrid, in.word(2 + 8 * group), kNoHighBits);
    return codes_of<4 * kQuad>(in, levels, with_parity(in.word(6 + 8 * group)));
  }
};

/// f16 scale, u16[32] of a 9-bit point and 7 signs, 4-bit scales[16]
struct IQ2_XS : TwoBitGrid<row_named("IQ2_XS")> {
  static constexpr size_t kSpan = 16;
  static constexpr Grid kGrid = {kIq2XsGrid, 8};
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) { return scale_of(in, bit_field(in, 66, 4, span)); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    const auto two = in.word(2 + 8 * group + kQuad / 4 * 4);
    constexpr size_t kFrom = kQuad / 2 % 2 * 16 + kQuad % 2 * 4;
    return codes_of<kFrom>(in, levels_at<2, kFrom>(in.gather_pairs(kGrid, two & 0x1FF01FFU)),
                           with_eighth_signs(two >> 9 & 0x7F007FU));
  }
};

/// f16 scale, u8 points' low bits[32], u8 signs[32], 2 high bits of each point, 4-bit scales[16]
struct IQ2_S : TwoBitGrid<row_named("IQ2_S")> {
  static constexpr size_t kSpan = 16;
  static constexpr Grid kGrid = {kIq2SGrid, 8};
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) { return scale_of(in, bit_field(in, 74, 4, span)); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    const auto high = [&](uint32_t point)
                          ZUBDA_UNPACK_LAMBDA { return bit_field(in, 66, 8, group) >> 2 * point & 3; };
    const auto levels = levels_of<2, kQuad / 2, kQuad % 2 * 4>(in, kGrid, in.word(2 + 4 * group), high);
    return codes_of<4 * kQuad>(in, levels, in.word(34 + 4 * group));
  }
};

/// f16 scale, u8 points[64], then for each group a u32 as in IQ2_XXS
struct IQ3_XXS : GridUnpacker<row_named("IQ3_XXS")> {
  static constexpr int kZero = 64, kMaxCode = 126;
  static constexpr Grid kGrid = {kIq3XxsGrid, 4};
  static constexpr Levels kLevels =
      make_levels({4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}, kZero);
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) {
    return in.f16(0) * to_float(in, in.word(66 + 4 * span) >> 27 | 1) * 0.25F;
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return in.look_up(
        kLevels.codes,
        levels_of<4, kQuad % 4, 0>(in, kGrid, in.word(2 + 8 * group + kQuad / 4 * 4), kNoHighBits) |
            in.template spread_bits<4 * kQuad>(with_parity(in.word(66 + 4 * group)), 8));
  }
};

/// f16 scale, u8 points' low bits[64], their ninth bits, u8 signs[32], 4-bit scales[8]
struct IQ3_S : GridUnpacker<row_named("IQ3_S")> {
  static constexpr int kZero = 16, kMaxCode = 31;
  static constexpr Grid kGrid = {kIq3SGrid, 4};
  static constexpr Levels kLevels =
      make_levels({1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}, kZero);
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) {
    return in.f16(0) * to_float(in, 2 * bit_field(in, 106, 4, span) + 1);
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    const auto high = [&](uint32_t point) ZUBDA_UNPACK_LAMBDA {
      return bit_field(in, 66, 4, 2 * group + kQuad / 4) >> point & 1;
    };
    return in.look_up(kLevels.codes,
                      levels_of<4, kQuad % 4, 0>(in, kGrid, in.word(2 + 8 * group + kQuad / 4 * 4), high) |
                          in.template spread_bits<4 * kQuad>(in.word(74 + 4 * group), 8));
  }
};

constexpr Grid kOneBitGrid = {kIq1Grid, 8};

/// Points of -1, 0 and 1, to which an eighth is added, or with the sign set, subtracted. Codes count eighths.
template <size_t kRow>
struct OneBitGrid : GridUnpacker<kRow> {
  static constexpr int kZero = 16, kMaxCode = 25;
  static constexpr Levels kLevels = make_levels({-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}, kZero);
  /// `sign` is 0 or 1.
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes_of(const auto& in, auto low, const auto& high, auto sign) {
    return in.look_up(kLevels.codes, levels_of<2, kQuad / 2, kQuad % 2 * 4>(in, kOneBitGrid, low, high) |
                                         (-sign & 0x08080808U));
  }
};

/// f16 scale, u8 points' low bits[32], then for each group a u16 of 4 x 3 high bits, a 3-bit scale and a sign
struct IQ1_S : OneBitGrid<row_named("IQ1_S")> {
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) {
    return in.f16(0) * to_float(in, (bit_field(in, 34, 16, span) >> 11 & 14) + 1) * 0.125F;
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    const auto more = bit_field(in, 34, 16, group);
    const auto high = [&](uint32_t point) ZUBDA_UNPACK_LAMBDA { return more >> 3 * point & 7; };
    return codes_of<kQuad>(in, in.word(2 + 4 * group), high, more >> 15);
  }
};

/// u8 points' low bits[32], a nibble of 3 high bits and a sign for each, then u16[4] of 4 x 3-bit scales and
/// a quarter of the block's F16 scale
struct IQ1_M : OneBitGrid<row_named("IQ1_M")> {
  static constexpr size_t kShortBytes = 0, kSpan = 16;
  template <typename In>
  ZUBDA_UNPACK auto scale(const In& in, size_t span) {
    using U32 = typename In::U32;
    using F32 = typename In::F32;
    const U32 f16 = (in.word(48) >> 12 & 0xF) | (in.word(48) >> 24 & 0xF0) | (in.word(52) >> 4 & 0xF00) |
                    (in.word(52) >> 16 & 0xF000);
    const U32 beyond = U32((f16 & 0x7C00) == 0x7C00) & 0x7F800000U;
    const F32 block = F32((f16 & 0x7FFF) << 13 | (f16 & 0x8000) << 16 | beyond) * 0x1p112F;
    return block *
           to_float(in,
                    2 * (bit_field(in, 48, 16, span / 4) >> static_cast<uint32_t>(span % 4 * 3) & 7) + 1) *
           0.125F;
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    const auto more = bit_field(in, 32, 16, group);
    const auto high = [&](uint32_t point) ZUBDA_UNPACK_LAMBDA { return more >> 4 * point & 7; };
    return codes_of<kQuad>(in, in.word(4 * group), high, more >> (kQuad / 2 * 4 + 3) & 1);
  }
};

}  // namespace zubda::blocks
