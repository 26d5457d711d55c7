#pragma once

#include "backend/cpu/kernels/math.h"

namespace zubda::cpu {

/// The sum of squares runs in 32 lanes, by position.
template <typename Isa>
void rms_norm(const float* in, const float* gain, float epsilon, size_t width, float* out) {
  using F32 = typename Isa::F32;
  Column<Isa> squares = {};
  const auto add_squares = [&](const float* values) ZUBDA_INLINE_LAMBDA {
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      const auto value = load<F32>(values + i * Isa::kLanes);
      squares.part[i] = Isa::fma(value, value, squares.part[i]);
    });
  };
  const size_t whole = width / kPanelRows * kPanelRows;
  for (size_t at = 0; at < whole; at += kPanelRows) add_squares(in + at);
  if (whole < width) {
    float last[kPanelRows] = {};
    std::memcpy(last, in + whole, (width - whole) * sizeof(float));
    add_squares(last);
  }
  const float scale = 1 / __builtin_sqrtf(sum_of<Isa>(squares) / static_cast<float>(width) + epsilon);
  for (size_t at = 0; at < width; at += Isa::kLanes)
    store(out + at, load<F32>(in + at) * scale * load<F32>(gain + at));
}

template <typename Isa>
void silu_gate(const float* gate, const float* up, size_t width, float* out) {
  using F32 = typename Isa::F32;
  for (size_t at = 0; at < width; at += Isa::kLanes) {
    const auto x = load<F32>(gate + at);
    store(out + at, scaled_sigmoid<Isa>(x, x) * load<F32>(up + at));
  }
}

template <typename Isa>
void to_f16(const float* in, size_t width, uint16_t* out) {
  for (size_t at = 0; at < width; at += Isa::kLanes) Isa::store_f16(out + at, load_floats<Isa>(in + at));
}

}  // namespace zubda::cpu
