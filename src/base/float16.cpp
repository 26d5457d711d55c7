#include "base/float16.h"

#include "base/bits.h"

namespace zubda {

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t shifted = (bits & 0x7FFFU) << 13;
  if (shifted >= 0x0F800000) return std::bit_cast<float>(sign | 0x7F800000 | shifted);
  if (shifted >= 0x00800000) return std::bit_cast<float>(sign | (shifted + (112U << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3FFU) * 0x1p-24F));
}

uint16_t float_to_f16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return sign | 0x7E00 | (magnitude >> 13 & 0x3FF);
  if (magnitude >= 0x47800000) return sign | 0x7C00;
  if (magnitude < 0x38800000) {
    // A subnormal result: beside 0.5, a float's last place is 2^-24, so the addition does the rounding.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FF);
  }
  return sign | (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
}

void widen_to_float(DType type, std::span<const std::byte> values, float* out) {
  const size_t width = dtype_bits(type) / 8;
  for (size_t at = 0; at < values.size(); at += width) {
    *out++ = type == DType::kF32    ? load<float>(&values[at])
             : type == DType::kBF16 ? bf16_to_float(load<uint16_t>(&values[at]))
                                    : f16_to_float(load<uint16_t>(&values[at]));
  }
}

}  // namespace zubda
