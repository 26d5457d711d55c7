#pragma once

#include "formats/blocks/unpacker.h"

// Types for the integers of GPTQ, AWQ and compressed-tensors, whose scales are BF16 as often as F16. The top
// 19 bits of an F32 hold either exactly. formats/scaled_rows.h makes these blocks.

namespace zubda::blocks {

/// The bits of an F32 that an INT4 type keeps of its scale.
constexpr uint32_t kShortScaleBits = 0xFFFFE000;

/// weight = scale * (code - zero point). Type::header() gives an F32 scale with the zero point in its low 4
/// bits. Each group's nibbles are as in Q4_0.
template <size_t kRow, typename Type>
struct ZeroPointNibbles : Unpacker<kRow> {
  static constexpr size_t kUnroll = kBlockTypes[kRow].elements / kGroupColumns;
  static constexpr size_t kCodesAt = kBlockTypes[kRow].bytes - kBlockTypes[kRow].elements / 2;
  static constexpr int kZero = 0, kMaxCode = 15;
  template <typename In>
  ZUBDA_UNPACK auto scale(const In& in, size_t span) {
    return typename In::F32(Type::header(in, span) & kShortScaleBits);
  }
  ZUBDA_UNPACK auto minimum(const auto& in, size_t span) {
    return -scale(in, span) * to_float(in, Type::header(in, span) & 15);
  }
  template <size_t kQuad>
  ZUBDA_UNPACK auto codes(const auto& in, size_t group) {
    return split_nibbles<kQuad>(in, kCodesAt + 16 * group);
  }
};

/// u32 header, u8 nibbles[4][16]
struct INT4_G128 : ZeroPointNibbles<row_named("INT4_G128"), INT4_G128> {
  static constexpr size_t kShortBytes = 0;
  ZUBDA_UNPACK auto header(const auto& in, size_t /*span*/) { return in.word(0); }
};

/// u16 the top halves of two headers, u8 their bits 13 to 15 over their zero points[2], u8 nibbles[2][16]
struct INT4_G32 : ZeroPointNibbles<row_named("INT4_G32"), INT4_G32> {
  static constexpr size_t kShortBytes = 6;
  ZUBDA_UNPACK auto header(const auto& in, size_t span) {
    const auto low = in.u16(4) >> static_cast<uint32_t>(8 * span) & 0xFF;
    return in.u16(2 * span) << 16 | low << 8 | low;
  }
};

/// f32 scale, i8 values[]
template <size_t kRow>
struct SignedBytes : Unpacker<kRow> {
  static constexpr size_t kShortBytes = 0;
  static constexpr int kZero = 128, kMaxCode = 255;
  template <typename In>
  ZUBDA_UNPACK auto scale(const In& in, size_t /*span*/) {
    return typename In::F32(in.word(0));
  }
  template <size_t kQuad, typename In>
  ZUBDA_UNPACK auto codes(const In& in, size_t group) {
    return in.word(4 + kGroupColumns * group + 4 * kQuad) ^ In::kSignFlip * 0x01010101U;
  }
};

using INT8_G128 = SignedBytes<row_named("INT8_G128")>;
using INT8_G32 = SignedBytes<row_named("INT8_G32")>;

}  // namespace zubda::blocks
