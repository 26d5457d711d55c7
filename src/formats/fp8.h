#pragma once

#include "formats/format.h"

/// E4M3 weights under F32 scales. Each is the product of the two, rounded to F32. No code is NaN.
///
///   row     for each 128 columns: f32 scale, u8 codes[128]; the last block is padded
///   panel   for each 128 columns: f32 scales[32], u8 codes[128][32], whose rows are paired as in BF16
namespace zubda {

/// A kernel reads a code as the F16 with the same bits of exponent and mantissa, which is this much too
/// small.
constexpr float kFP8Shortfall = 256;

extern const Format kFP8Format;

}  // namespace zubda
