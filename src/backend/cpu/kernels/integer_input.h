#pragma once

#include "backend/cpu/integer_kernels.h"
#include "backend/cpu/kernels/math.h"
#include "formats/quant/rotation.h"

namespace zubda::cpu {

/// Flips the lanes whose bit is set in kPattern.
template <typename Isa, uint64_t kPattern, size_t... kLane>
ZUBDA_INLINE typename Isa::F32 flip_signs(typename Isa::F32 values, std::index_sequence<kLane...> /*lanes*/) {
  using U32 = typename Isa::U32;
  return typename Isa::F32(U32(values) ^ U32{static_cast<uint32_t>((kPattern >> kLane & 1) << 31)...});
}

/// One stage of the Hadamard transform, between lanes of one vector.
template <typename Isa, size_t kDistance, size_t... kLane>
ZUBDA_INLINE typename Isa::F32 butterfly_lanes(typename Isa::F32 values,
                                               std::index_sequence<kLane...> lanes) {
  constexpr uint64_t kSecondOfPair = ((uint64_t{(kLane & kDistance) != 0} << kLane) | ...);
  return __builtin_shufflevector(values, values, (kLane ^ kDistance)...) +
         flip_signs<Isa, kSecondOfPair>(values, lanes);
}

template <typename Isa>
void round_input(const float* values, const float* scales, InputGroup& out) {
  using F32 = typename Isa::F32;
  using U32 = typename Isa::U32;
  constexpr size_t kLanes = Isa::kLanes;
  constexpr size_t kVectors = quant::kGroupColumns / kLanes;
  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  F32 turned[kVectors];
  unrolled<kVectors>([&](auto i) ZUBDA_INLINE_LAMBDA {
    F32 vector = load<F32>(values + i * kLanes);
    if (scales != nullptr) vector *= load<F32>(scales + i * kLanes);
    vector = flip_signs<Isa, (quant::kRotationSigns >> (i * kLanes))>(vector, kEachLane);
    unrolled<std::countr_zero(kLanes)>([&](auto stage) ZUBDA_INLINE_LAMBDA {
      vector = butterfly_lanes<Isa, size_t{1} << stage>(vector, kEachLane);
    });
    turned[i] = vector;
  });
  unrolled<std::countr_zero(kVectors) * kVectors>([&](auto step) ZUBDA_INLINE_LAMBDA {
    constexpr size_t kDistance = size_t{1} << (step / kVectors);
    constexpr size_t kFirst = step % kVectors;
    if constexpr ((kFirst & kDistance) == 0) {
      const F32 sum = turned[kFirst] + turned[kFirst + kDistance];
      turned[kFirst + kDistance] = turned[kFirst] - turned[kFirst + kDistance];
      turned[kFirst] = sum;
    }
  });

  // A NaN has spread to every value by now, and goes on in the scale.
  Column<Isa> peaks;
  const auto magnitude = [](F32 vector) ZUBDA_INLINE_LAMBDA { return F32(U32(vector) & 0x7FFFFFFFU); };
  unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
    peaks.part[i] = Isa::max(magnitude(turned[i]), magnitude(turned[i + Isa::kPerColumn]));
  });
  const float peak = max_of<Isa>(peaks);
  const float inverse = peak > 1e-30F ? 127 / peak : 0;
  out.scale = peak / 127;

  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  uint32_t rounded[quant::kGroupColumns];
  unrolled<kVectors>([&](auto i) ZUBDA_INLINE_LAMBDA {
    store(rounded + i * kLanes, U32(turned[i] * inverse + 0x1.8p23F) - 0x4B400000U);
  });
  uint32_t sum = 0;
  for (size_t i = 0; i < quant::kGroupColumns; ++i) {
    out.values[i] = static_cast<int8_t>(rounded[i]);
    sum += rounded[i];
  }
  out.offset = static_cast<int32_t>(-sum * quant::kLevelOffset);
}

}  // namespace zubda::cpu
