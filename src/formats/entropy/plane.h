#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

/// A plane holds one field of up to 8 bits from each value of a chunk. It begins with a mode byte:
///
///   0 constant  the value
///   1 plain     one byte each; or for a 7-bit field, with n = count / 8: the first 7n values, value i having
///               bit i / n of value 7n + i % n as its top bit, then the last count % 8 values
///   2 coded     u8 first and last symbol, their frequencies as LEB128, u32 length, and that much rANS
namespace zubda {

void append_plane(std::span<const uint8_t> values, int bits, std::vector<std::byte>& scratch,
                  std::vector<std::byte>& out);

/// Consumes one plane from the start of `in`. False if it is malformed.
bool read_plane(std::span<const std::byte>& in, int bits, std::span<uint8_t> values);

}  // namespace zubda
