#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

namespace zubda::testing {

inline std::vector<float> normal_floats(size_t count, uint32_t seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

inline uint16_t cut_to_bf16(float value) { return std::bit_cast<uint32_t>(value) >> 16; }

inline std::vector<uint16_t> normal_bf16(size_t count, uint32_t seed, float deviation = 0.1F) {
  std::vector<uint16_t> bits;
  for (const float value : normal_floats(count, seed, deviation)) bits.push_back(cut_to_bf16(value));
  return bits;
}

/// Ordinary weights with all 65,536 patterns among them, thinly enough that their panels still pack.
inline std::vector<uint16_t> bf16_with_every_pattern(size_t count, uint32_t seed) {
  std::vector<uint16_t> bits = normal_bf16(count, seed);
  std::iota(bits.begin(), bits.begin() + 65536, 0);
  std::shuffle(bits.begin(), bits.end(), std::mt19937(seed));
  return bits;
}

}  // namespace zubda::testing
