#pragma once

#include "formats/blocks/linear_types.h"

// Types with blocks of 256 columns, whose spans have small integer scales under the block's F16 scale.

namespace zubda::blocks {

/// u8 scale and minimum[16], 2-bit codes as in TQ2_0, f16 scale, f16 scale of the minimums
struct Q2_K : Unpacker<row_named("Q2_K")> {
  static constexpr size_t kShortAt = 80, kShortBytes = 4, kSpan = 16, kUnroll = 4;
  static constexpr int kZero = 0, kMaxCode = 3;
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) {
    return in.f16(80) * to_float(in, bit_field(in, 0, 4, 2 * span));
  }
  ZUBDA_UNPACK auto minimum(const auto& in, size_t span) {
    return -in.f16(82) * to_float(in, bit_field(in, 0, 4, 2 * span + 1));
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return byte_bits(in.word(16 + group / 4 * 32 + 4 * kQuad), group % 4 * 2, 2);
  }
};

/// u8 third bits[32], one for each group; 2 low bits as in TQ2_0; u8 scales' low bits[8]; u8 their high
/// bits[4]; f16 scale
struct Q3_K : Unpacker<row_named("Q3_K")> {
  static constexpr size_t kShortAt = 108, kSpan = 16, kUnroll = 8;
  static constexpr int kZero = 4, kMaxCode = 7;
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) {
    const auto four = byte_bits(in.word(96 + span / 4 % 2 * 4), span / 8 * 4, 4) |
                      byte_bits(in.word(104), span / 4 * 2, 2, 4);
    return in.f16(108) * to_float(in, (four >> static_cast<uint32_t>(span % 4 * 8) & 0xFF) - 32);
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return byte_bits(in.word(32 + group / 4 * 32 + 4 * kQuad), group % 4 * 2, 2) |
           byte_bits(in.word(4 * kQuad), group, 1, 2);
  }
};

/// f16 scale, f16 scale of the minimums, then 6-bit scales and minimums of 8 groups in 3 words. The first
/// four are in the low bits of words 0 and 1. The others have their low bits in word 2, and their high bits
/// on top of the first four.
template <size_t kRow>
struct SixBitScales : Unpacker<kRow> {
  static constexpr size_t kShortBytes = 4, kUnroll = 8;
  static constexpr int kZero = 0;
  ZUBDA_UNPACK auto integer(const auto& in, size_t which, size_t span) {
    const auto word = in.word(4 + 4 * which);
    const auto four = span < 4 ? word : byte_bits(in.word(12), 4 * which, 4) | byte_bits(word, 6, 2, 4);
    return to_float(in, four >> static_cast<uint32_t>(span % 4 * 8) & 63);
  }
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) { return in.f16(0) * integer(in, 0, span); }
  ZUBDA_UNPACK auto minimum(const auto& in, size_t span) { return -in.f16(2) * integer(in, 1, span); }
};

/// The scales, then u8 nibbles[4][32], each of two groups
struct Q4_K : SixBitScales<row_named("Q4_K")> {
  static constexpr int kMaxCode = 15;
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return byte_bits(in.word(16 + group / 2 * 32 + 4 * kQuad), group % 2 * 4, 4);
  }
};

/// The scales, u8 fifth bits[32], one for each group, then nibbles as in Q4_K
struct Q5_K : SixBitScales<row_named("Q5_K")> {
  static constexpr int kMaxCode = 31;
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return byte_bits(in.word(48 + group / 2 * 32 + 4 * kQuad), group % 2 * 4, 4) |
           byte_bits(in.word(16 + 4 * kQuad), group, 1, 4);
  }
};

/// u8 nibbles[2][2][32], each of two groups that are 2 apart; 2 high bits as in TQ2_0; i8 scales[16]; f16
/// scale
struct Q6_K : Unpacker<row_named("Q6_K")> {
  static constexpr size_t kShortAt = 208, kSpan = 16, kUnroll = 4;
  static constexpr int kZero = 32, kMaxCode = 63;
  template <typename In>
  ZUBDA_UNPACK auto scale(const In& in, size_t span) {
    const auto on_top =
        typename In::I32(in.word(192 + span / 4 * 4) << static_cast<uint32_t>(24 - span % 4 * 8));
    return in.f16(208) * to_float(in, typename In::U32(on_top >> 24));
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return byte_bits(in.word(group / 4 * 64 + group % 2 * 32 + 4 * kQuad), group % 4 / 2 * 4, 4) |
           byte_bits(in.word(128 + group / 4 * 32 + 4 * kQuad), group % 4 * 2, 2, 4);
  }
};

/// f16 scale, u16 scales' high bits, u32 their low bits, then 8 groups of nibbles as in IQ4_NL
struct IQ4_XS : Unpacker<row_named("IQ4_XS")> {
  static constexpr size_t kShortBytes = 4;
  static constexpr int kZero = 128, kMaxCode = 255;
  ZUBDA_UNPACK auto scale(const auto& in, size_t span) {
    const auto high = in.u16(2) >> static_cast<uint32_t>(2 * span) & 3;
    return in.f16(0) * to_float(in, (bit_field(in, 4, 4, span) | high << 4) - 32);
  }
  template <size_t kQuad, typename In>
  ZUBDA_UNPACK auto codes(const In& in, size_t group) {
    return in.look_up(kNonlinearLevels<In::kSignFlip>.codes, split_nibbles<kQuad>(in, 8 + 16 * group));
  }
};

}  // namespace zubda::blocks
