#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace zubda {

/// Entropy-codes floating-point values in chunks that decode independently. Holds one thread's scratch
/// memory.
///
/// A chunk is a byte e, then its planes. With v the value, or the upper half of an F32, less e << 7:
///   BF16, F32  bits 6-13 of v; bits 0-5 of v, under its sign; bit 14 of v. F32 then adds its bytes 1 and 0
///   F16        bits 7-14 of v; bits 0-6 of v, under its sign
///   FP8        v
/// The first mantissa bit is coded with the exponent, since it is not noise: that saves 0.06 bits a weight.
/// e, which is 0 for F16 and FP8, lowers the highest exponent to 127, so that bit 14 is nearly always
/// constant.
class ChunkCoder {
 public:
  /// The coded form, valid until the next call; or `values` itself, if that is no longer.
  std::span<const std::byte> encode(DType type, std::span<const std::byte> values);
  /// False if `coded` is malformed.
  bool decode(DType type, std::span<const std::byte> coded, std::span<std::byte> values);

 private:
  std::vector<uint8_t> planes_;  ///< [planes][values]
  std::vector<std::byte> scratch_;
  std::vector<std::byte> coded_;
};

}  // namespace zubda
