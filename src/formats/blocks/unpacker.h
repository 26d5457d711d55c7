#pragma once

#include <array>

#include "base/bits.h"
#include "base/dtype.h"

// An unpacker is all that a block type needs, for decoding and for the kernels of every instruction set. It
// reads the same block of several rows at once, one in each lane, and says for
//
//   weight = scale * (code - kZero)           or, if kZero is 0,    weight = scale * code + minimum
//
//   codes<kQuad>(in, group)    the codes of 4 columns, in the bytes of each lane. A group is 8 quads
//   scale(in, span)            of kSpan columns
//   minimum(in, span)
//
// `in` gives the block's fields, by their byte offset in the file's block, and a few operations:
//
//   word(at), u16(at), byte(at), f16(at)
//   look_up(table, indices)          table[index] for each byte, from 16 entries
//   gather_pairs(grid, indices)      a Grid's points, for both 16-bit halves of each lane
//   spread_bits<kBit>(bits, value)   `value` in byte i if bit kBit + i is set; kBit is a multiple of 4
//   kSignFlip                        what codes of 8 bits are XORed with, as signed bytes: 0x80 or 0

#define ZUBDA_UNPACK [[gnu::always_inline]] static inline
#define ZUBDA_UNPACK_LAMBDA __attribute__((always_inline))

namespace zubda::blocks {

constexpr size_t kGroupColumns = 32;
constexpr size_t kGroupQuads = kGroupColumns / 4;

consteval size_t row_named(std::string_view name) {
  size_t row = 0;
  while (kBlockTypes[row].name != name) ++row;
  return row;
}

/// What most types have in common. An unpacker hides what differs.
template <size_t kRow>
struct Unpacker {
  static constexpr BlockType kType = kBlockTypes[kRow];
  static constexpr size_t kColumns = kType.elements;
  static constexpr size_t kBytes = kType.bytes;
  /// The fields that are shorter than a word, which lie at one end of the block.
  static constexpr size_t kShortAt = 0;
  static constexpr size_t kShortBytes = 2;
  static constexpr size_t kSpan = 32;
  /// Groups that a kernel takes in one round, so that their shifts are constants.
  static constexpr size_t kUnroll = 1;
  /// Whether one token gets a kernel of its own. It gains little where unpacking is most of the work.
  static constexpr bool kFused = true;
  // Each type also has kZero, which is 0 or a power of two, and kMaxCode.

  ZUBDA_UNPACK auto scale(const auto& in, size_t /*span*/) { return in.f16(0); }
};

/// `width` bits from each byte, beginning at bit `from`, moved to bit `to`.
template <typename U32>
[[gnu::always_inline]] inline U32 byte_bits(U32 words, size_t from, size_t width, size_t to = 0) {
  const uint32_t mask = (((1U << width) - 1) << to) * 0x01010101U;
  if (__builtin_constant_p(from))
    return (from >= to ? words >> static_cast<uint32_t>(from - to)
                       : words << static_cast<uint32_t>(to - from)) &
           mask;
  return words >> static_cast<uint32_t>(from) << static_cast<uint32_t>(to) & mask;
}

/// Field number `index` of a row of fields that are `width` bits wide, and begin at byte `at`.
[[gnu::always_inline]] inline auto bit_field(const auto& in, size_t at, size_t width, size_t index) {
  return in.word(at + index * width / 32 * 4) >> static_cast<uint32_t>(index * width % 32) &
         ((1U << width) - 1);
}

template <typename In>
[[gnu::always_inline]] inline typename In::F32 to_float(const In& /*in*/, typename In::U32 integers) {
  return __builtin_convertvector(typename In::I32(integers), typename In::F32);
}

/// 16 bytes that hold the first half of a group in their low bits, and the second in their high bits.
template <size_t kQuad>
[[gnu::always_inline]] inline auto split_nibbles(const auto& in, size_t at) {
  return byte_bits(in.word(at + kQuad % 4 * 4), kQuad / 4 * 4, 4);
}

struct Levels {
  uint8_t codes[16];
};

constexpr Levels make_levels(std::array<int, 16> values, int zero) {
  Levels levels = {};
  for (size_t i = 0; i < values.size(); ++i) levels.codes[i] = static_cast<uint8_t>(values[i] + zero);
  return levels;
}

}  // namespace zubda::blocks
