#pragma once

#include <cstddef>
#include <cstdint>

/// Activations and weights are both multiplied by fixed signs and a Hadamard matrix of order 64, and the
/// weights also divided by 64. That leaves their products as they were, and spreads any outlier over its
/// group.
namespace zubda::quant {

/// Bit i is set if column i of a group changes sign. Without it, a common mean would become an outlier.
constexpr uint64_t kRotationSigns = 0x9E3779B97F4A7C15;

/// These turn 64 vectors of `width` floats, `stride` apart, as the 64 columns of a group, and multiply by
/// `scale`.
void rotate(float* columns, size_t stride, size_t width, float scale);
/// The inverse of rotate() with a scale of 1 / 64.
void rotate_back(float* columns, size_t stride, size_t width);

constexpr float kWeightRotationScale = 1.0F / 64;

}  // namespace zubda::quant
