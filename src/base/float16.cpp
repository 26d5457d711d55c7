#include "base/float16.h"

#include <algorithm>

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

float e4m3_to_float(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::bit_cast<float>(0x7FC00000U);
  return f16_to_float((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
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

uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

bool all_finite(std::span<const float> values) {
  uint32_t carries = 0;
  for (const float value : values) carries |= (std::bit_cast<uint32_t>(value) & 0x7F800000) + 0x00800000;
  return carries >> 31 == 0;
}

void widen_to_float(DType type, std::span<const std::byte> values, float* out) {
  const std::byte* in = values.data();
  if (type == DType::kF32) {
    std::copy_n(in, values.size(), reinterpret_cast<std::byte*>(out));
  } else if (type == DType::kBF16) {
    for (size_t i = 0; i < values.size() / 2; ++i) out[i] = bf16_to_float(load<uint16_t>(in + 2 * i));
  } else {
    for (size_t i = 0; i < values.size() / 2; ++i) out[i] = f16_to_float(load<uint16_t>(in + 2 * i));
  }
}

}  // namespace zubda
