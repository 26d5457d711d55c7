#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace zubda {

float bf16_to_float(uint16_t bits);
float f16_to_float(uint16_t bits);
/// The 8-bit float that has no infinities.
float e4m3_to_float(uint8_t bits);
/// Rounds to nearest, ties to even, as the F16C and NEON instructions do.
uint16_t float_to_f16(float value);

/// Rounds a finite value to nearest, ties to even.
uint16_t float_to_bf16(float value);

bool all_finite(std::span<const float> values);

/// Widens BF16, F16 or F32 values, exactly.
void widen_to_float(DType type, std::span<const std::byte> values, float* out);

}  // namespace zubda
