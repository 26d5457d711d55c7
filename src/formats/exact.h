#pragma once

#include "base/bits.h"
#include "formats/format.h"
#include "formats/plain.h"

/// Lossless BF16 in about 11.2 bits.
///
/// A panel subtracts one base from each 16-bit value, modulo 2^16. For the 98.7% of weights within eight
/// exponents above the base, bits 10-14 of the difference are zero, which leaves the low byte and a 3-bit
/// code: bits 0, 1 and 7 of the high byte. Any other value also has an escape, which supplies those five
/// bits, so all 65,536 patterns go through the same two steps.
///
///   panel   u16 base, then one tile for each 64 columns
///   tile    u16 count, u16 escapes[count], then one group for each 8 columns
///   escape  place << 5 | five bits. (escape << 2) & 0xFF is XORed into the high byte at
///           place = 32 * column in the tile + position
///   group   u8 a[32], b[32], c[32], low[8][32], indexed by position. The codes, as bits (0, 1, 7):
///             column 0, 1, 2   bits 0, 1, 7 of a, b, c
///             column 3, 4, 5   bits 2, 3, 4 of a, b, c
///             column 6         bits 5, 6 of a and bit 5 of c
///             column 7         bits 5, 6 of b and bit 6 of c
namespace zubda::exact {

constexpr size_t kTileColumns = 64;
constexpr size_t kTileValues = kTileColumns * kPanelRows;
constexpr size_t kGroupColumns = 8;
constexpr size_t kCodeBytes = 3 * kPanelRows;
constexpr size_t kGroupBytes = kCodeBytes + kGroupColumns * kPanelRows;
constexpr size_t kPanelHeaderBytes = sizeof(uint16_t);
constexpr uint8_t kCodeMask = 0x83;
constexpr uint8_t kEscapeMask = 0x7C;

/// The row at a byte position: interleaving low and high bytes within 16-byte blocks, as SIMD units do, then
/// gives a plain BF16 column.
constexpr size_t row_at(size_t position) {
  return paired_row(position % 8 + position / 16 * 8 + position % 16 / 8 * 16);
}

/// Writes a tile's escapes into zeroed `corrections[kTileValues]`. Returns the tile's first group.
[[gnu::always_inline]] inline const std::byte* scatter_escapes(const std::byte* tile, uint8_t* corrections) {
  const size_t count = load<uint16_t>(tile);
  const auto scatter = [&](size_t index) __attribute__((always_inline)) {
    size_t escape = load<uint16_t>(tile + sizeof(uint16_t) * (1 + index));
    asm("" : "+r"(escape));  // Keeps the compiler from slower 16-bit shifts.
    corrections[escape >> 5] = static_cast<uint8_t>(escape << 2);
  };
  // Writing an escape twice does no harm, so the usual counts all take one path, which is always predicted.
  constexpr size_t kRound = 8;
  constexpr size_t kUsualMost = 32;
  if (count < kRound) {
    for (size_t index = 0; index < count; ++index) scatter(index);
  } else {
    for (size_t next = 0; next < (count > kUsualMost ? count : kUsualMost); next += kRound) {
      const size_t first = next + kRound < count ? next : count - kRound;
#pragma GCC unroll 8
      for (size_t i = 0; i < kRound; ++i) scatter(first + i);
    }
  }
  return tile + sizeof(uint16_t) * (1 + count);
}

/// The high bytes of a group's column before correction. Words is Bytes seen as 16-bit lanes, for the shifts.
template <size_t kColumn, typename Words, typename Bytes>
[[gnu::always_inline]] inline Bytes high_bytes(const Bytes (&codes)[3]) {
  if constexpr (kColumn < 3) {
    return codes[kColumn] & kCodeMask;
  } else if constexpr (kColumn < 6) {
    // Adding 0x7C carries bit 2 up to bit 7.
    return ((Bytes(Words(codes[kColumn - 3]) >> 2) & 7) + kEscapeMask) & kCodeMask;
  } else {
    return (Bytes(Words(codes[kColumn - 6]) >> 5) & 3) | (Bytes(Words(codes[2]) << (8 - kColumn)) & 0x80);
  }
}

}  // namespace zubda::exact

namespace zubda {
extern const Format kExactFormat;
}
