#pragma once

#include "base/bits.h"
#include "formats/format.h"
#include "formats/quant/levels.h"

/// Weights of 2 to 8 bits. Each 64 columns are a group, which is rotated (rotation.h) and has one scale in
/// each row: a rotated weight is row scale * group scale * level.
///
///   panel   f32 row_scales[32], then the groups; the last is filled up with zero columns
///   group   u8 scales[32], then a plane of the codes' low bits, then one of their high bits, if any
///   scale   sign, 3 bits of exponent, 4 of mantissa: from 2^-7 to 1.9375
///   plane   16 quads of 4 columns, each [32 rows][4]. At b bits a code, 8 / b quads share their 128 bytes,
///           the first in the lowest bits. They are neighbours, or in a trellis format 2b quads apart
namespace zubda::quant {

constexpr size_t kGroupColumns = 64;
constexpr size_t kQuads = kGroupColumns / 4;
constexpr size_t kQuadBytes = 4 * kPanelRows;
constexpr size_t kPanelHeaderBytes = kPanelRows * sizeof(float);
/// The kernels add this to levels below 8 bits, for instructions that take unsigned bytes.
constexpr int kLevelOffset = 64;

[[gnu::always_inline]] constexpr int low_bits(int bits) { return bits == 8 ? 8 : bits <= 3 ? 2 : 4; }
[[gnu::always_inline]] constexpr size_t plane_bytes(int bits) { return kQuads * kQuadBytes * bits / 8; }
[[gnu::always_inline]] constexpr size_t group_bytes(int bits) { return kPanelRows + plane_bytes(bits); }
constexpr size_t groups_in(size_t columns) { return divide_up(columns, kGroupColumns); }
constexpr size_t panel_bytes(int bits, size_t columns) {
  return kPanelHeaderBytes + groups_in(columns) * group_bytes(bits);
}

/// The bits of a scale as F32, from its byte, sign-extended. Int is an integer or a vector of them.
template <typename Int>
[[gnu::always_inline]] inline Int scale_bits(Int extended) {
  return (extended << 19 & 0x83F80000U) | 0x3C000000U;
}
[[gnu::always_inline]] inline float scale_value(uint8_t code) {
  return std::bit_cast<float>(
      scale_bits<uint32_t>(static_cast<uint32_t>(int32_t{static_cast<int8_t>(code)})));
}

}  // namespace zubda::quant
