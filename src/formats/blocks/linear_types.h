#pragma once

#include "formats/blocks/unpacker.h"

// Types with one scale for a whole block, or a small float for each span.

namespace zubda::blocks {

/// f16 scale, u8 nibbles[16]
struct Q4_0 : Unpacker<row_named("Q4_0")> {
  static constexpr int kZero = 8, kMaxCode = 15;
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t /*group*/) {
    return split_nibbles<kQuad>(in, 2);
  }
};

/// f16 scale, f16 minimum, u8 nibbles[16]
struct Q4_1 : Unpacker<row_named("Q4_1")> {
  static constexpr size_t kShortBytes = 4;
  static constexpr int kZero = 0, kMaxCode = 15;
  ZUBDA_UNPACK auto minimum(const auto& in, size_t /*span*/) { return in.f16(2); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t /*group*/) {
    return split_nibbles<kQuad>(in, 4);
  }
};

/// f16 scale, u32 fifth bits, u8 nibbles[16]
struct Q5_0 : Unpacker<row_named("Q5_0")> {
  static constexpr int kZero = 16, kMaxCode = 31;
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t /*group*/) {
    return split_nibbles<kQuad>(in, 6) | in.template spread_bits<4 * kQuad>(in.word(2), 16);
  }
};

/// f16 scale, f16 minimum, u32 fifth bits, u8 nibbles[16]
struct Q5_1 : Unpacker<row_named("Q5_1")> {
  static constexpr size_t kShortBytes = 4;
  static constexpr int kZero = 0, kMaxCode = 31;
  ZUBDA_UNPACK auto minimum(const auto& in, size_t /*span*/) { return in.f16(2); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t /*group*/) {
    return split_nibbles<kQuad>(in, 8) | in.template spread_bits<4 * kQuad>(in.word(4), 16);
  }
};

/// f16 scale, i8 values[32]
struct Q8_0 : Unpacker<row_named("Q8_0")> {
  static constexpr int kZero = 128, kMaxCode = 255;
  template <size_t kQuad, typename In>
  ZUBDA_UNPACK auto codes(const In& in, size_t /*group*/) {
    return in.word(2 + 4 * kQuad) ^ In::kSignFlip * 0x01010101U;
  }
};

/// f16 scale, then a bit for each of 128 columns, which is set for 1 and clear for -1
struct Q1_0 : Unpacker<row_named("Q1_0")> {
  static constexpr int kZero = 1, kMaxCode = 2;
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return in.template spread_bits<4 * kQuad>(in.word(2 + 4 * group), 2);
  }
};

/// f16 scale, then 2 bits for each of 64 columns
struct Q2_0 : Unpacker<row_named("Q2_0")> {
  static constexpr int kZero = 1, kMaxCode = 3;
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    auto bits = bit_field(in, 2 + 8 * group, 8, kQuad);
    bits |= bits << 12;
    return (bits | bits << 6) & 0x03030303U;
  }
};

/// u8 digits[32] of 160 columns, u8 digits[16] of 80, u8 digits[4] of 16, f16 scale. A byte is a fraction of
/// 256 whose ternary digits belong to columns as far apart as its array is long.
struct TQ1_0 : Unpacker<row_named("TQ1_0")> {
  static constexpr size_t kShortAt = 52;
  static constexpr bool kFused = false;
  static constexpr int kZero = 1, kMaxCode = 2;
  ZUBDA_UNPACK auto scale(const auto& in, size_t /*span*/) { return in.f16(kShortAt); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    constexpr uint64_t kPowersOfThree = 0x511B090301;
    const size_t quad = kGroupQuads * group + kQuad;
    const size_t at = quad < 40 ? 4 * kQuad : quad < 60 ? 32 + kQuad % 4 * 4 : 48;
    const size_t digit = quad < 40 ? group : quad < 60 ? quad / 4 - 10 : quad - 60;
    const auto power = static_cast<uint32_t>(kPowersOfThree >> 8 * digit & 0xFF);
    const auto even = ((in.word(at) & 0xFF00FFU) * power & 0xFF00FFU) * 3;
    const auto odd = ((in.word(at) >> 8 & 0xFF00FFU) * power & 0xFF00FFU) * 3;
    return (even >> 8 & 0x30003U) | (odd & 0x3000300U);
  }
};

/// u8 codes[2][32], each with 2 bits of four groups, f16 scale
struct TQ2_0 : Unpacker<row_named("TQ2_0")> {
  static constexpr size_t kShortAt = 64;
  static constexpr int kZero = 1, kMaxCode = 3;
  ZUBDA_UNPACK auto scale(const auto& in, size_t /*span*/) { return in.f16(kShortAt); }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return byte_bits(in.word(group / 4 * 32 + 4 * kQuad), group % 4 * 2, 2);
  }
};

template <int kZero>
constexpr Levels kNonlinearLevels =
    make_levels({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, kZero);

/// f16 scale, u8 nibbles[16]
struct IQ4_NL : Unpacker<row_named("IQ4_NL")> {
  static constexpr int kZero = 128, kMaxCode = 255;
  template <size_t kQuad, typename In>
  ZUBDA_UNPACK auto codes(const In& in, size_t /*group*/) {
    return in.look_up(kNonlinearLevels<In::kSignFlip>.codes, split_nibbles<kQuad>(in, 2));
  }
};

/// Twice the values of E2M1, so the scales below are halved.
constexpr Levels kFloat4Levels = make_levels({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, 16);

/// E8M0 scale, u8 nibbles[16]
struct MXFP4 : Unpacker<row_named("MXFP4")> {
  static constexpr size_t kShortBytes = 1;
  static constexpr int kZero = 16, kMaxCode = 28;
  template <typename In>
  ZUBDA_UNPACK auto scale(const In& in, size_t /*span*/) {
    const auto exponent = in.byte(0);
    return typename In::F32(typename In::I32(exponent) < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t /*group*/) {
    return in.look_up(kFloat4Levels.codes, split_nibbles<kQuad>(in, 1));
  }
};

/// E4M3 scales[4], u8 nibbles[4][8]. The low bits are the first half of a span.
struct NVFP4 : Unpacker<row_named("NVFP4")> {
  static constexpr size_t kShortBytes = 0, kSpan = 16;
  static constexpr int kZero = 16, kMaxCode = 28;
  template <typename In>
  ZUBDA_UNPACK auto scale(const In& in, size_t span) {
    using U32 = typename In::U32;
    const U32 bits = bit_field(in, 0, 8, span);
    return typename In::F32((bits & 0x7F) << 20 & U32(bits != 0x7F)) * 0x1p119F;
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return in.look_up(kFloat4Levels.codes, byte_bits(in.word(4 + 16 * group + kQuad / 4 * 8 + kQuad % 2 * 4),
                                                     kQuad / 2 % 2 * 4, 4));
  }
};

}  // namespace zubda::blocks
