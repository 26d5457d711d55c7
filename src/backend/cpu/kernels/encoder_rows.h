#pragma once

#include "backend/cpu/encoder_kernels.h"
#include "backend/cpu/kernels/math.h"

namespace zubda::cpu {

template <typename Isa>
ZUBDA_INLINE void store_codes(std::byte* to, typename Isa::F32 values, float inverse_scale, float zero) {
  const auto place = Isa::fma(values, Isa::broadcast(inverse_scale), Isa::broadcast(zero));
  const auto above = Isa::max(place, Isa::broadcast(0));
  // Adding 2^23 leaves the nearest whole number in the low byte.
  Isa::store_low_bytes(to, typename Isa::U32(Isa::min(above, Isa::broadcast(255)) + 0x1p23F));
}

template <typename Isa>
ZUBDA_INLINE typename Isa::F32 load_codes(const std::byte* from, Grid grid) {
  const auto steps = typename Isa::I32(Isa::extend_signs(from) & 0xFF) - grid.zero;
  return __builtin_convertvector(steps, typename Isa::F32) * grid.scale;
}

template <typename Isa>
void read_rows(const EncoderRows& rows, size_t count, size_t channels, float* out) {
  const EncoderRows in = rows;
  for (size_t row = 0; row < count; ++row) {
    for (size_t at = row * in.stride, end = at + channels; at < end; at += Isa::kLanes, out += Isa::kLanes)
      store(out,
            in.coded ? load_codes<Isa>(in.data + at, in.grid) : load<typename Isa::F32>(in.data + 4 * at));
  }
}

template <typename Isa>
void round_to_codes(const float* in, const float* factors, size_t count, Grid grid, uint8_t* out) {
  const float inverse = 1 / grid.scale;
  const auto zero = static_cast<float>(grid.zero);
  size_t at = 0;
  for (; at + Isa::kLanes <= count; at += Isa::kLanes) {
    auto values = load_floats<Isa>(in + at);
    if (factors != nullptr) values *= load_floats<Isa>(factors + at);
    store_codes<Isa>(reinterpret_cast<std::byte*>(out + at), values, inverse, zero);
  }
  for (; at < count; ++at) {
    std::byte codes[Isa::kLanes];
    store_codes<Isa>(codes, Isa::broadcast(factors != nullptr ? in[at] * factors[at] : in[at]), inverse,
                     zero);
    out[at] = static_cast<uint8_t>(codes[0]);
  }
}

template <typename Isa>
void widen_range(const float* in, size_t count, float& low, float& high) {
  Column<Isa> negated;
  Column<Isa> highs;
  unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
    negated.part[i] = Isa::broadcast(-low);
    highs.part[i] = Isa::broadcast(high);
  });
  size_t at = 0;
  for (; at + kPanelRows <= count; at += kPanelRows) {
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      const auto values = load_floats<Isa>(in + at + i * Isa::kLanes);
      negated.part[i] = Isa::max(-values, negated.part[i]);
      highs.part[i] = Isa::max(values, highs.part[i]);
    });
  }
  low = -max_of<Isa>(negated);
  high = max_of<Isa>(highs);
  for (; at < count; ++at) {
    low = in[at] < low ? in[at] : low;
    high = in[at] > high ? in[at] : high;
  }
}

template <typename Isa>
float soften(float* values, size_t count, float scale) {
  constexpr float kFarBelow = -1e30F;
  const size_t padded = round_up(count, kPanelRows);
  for (size_t at = count; at < padded; ++at) values[at] = kFarBelow;
  Column<Isa> peaks = load<Column<Isa>>(values);
  for (size_t at = kPanelRows; at < padded; at += kPanelRows) {
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      peaks.part[i] = Isa::max(load_floats<Isa>(values + at + i * Isa::kLanes), peaks.part[i]);
    });
  }
  const float peak = max_of<Isa>(peaks);
  Column<Isa> sums = {};
  for (size_t at = 0; at < padded; at += kPanelRows) {
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      const auto weights = exp<Isa>((load_floats<Isa>(values + at + i * Isa::kLanes) - peak) * scale);
      store(values + at + i * Isa::kLanes, weights);
      sums.part[i] += weights;
    });
  }
  return sum_of<Isa>(sums);
}

}  // namespace zubda::cpu
