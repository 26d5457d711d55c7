#pragma once

#include "backend/activation.h"
#include "backend/cpu/kernels/math.h"

namespace zubda::cpu {

/// The sum of (in[i] - centre), or of its squares, in 32 lanes by position.
template <typename Isa, bool kSquares>
ZUBDA_INLINE float sum_about(const float* in, size_t width, float centre) {
  Column<Isa> sums = {};
  const auto add_column = [&](const float* values) ZUBDA_INLINE_LAMBDA {
    unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
      const auto value = load_floats<Isa>(values + i * Isa::kLanes) - centre;
      sums.part[i] = kSquares ? Isa::fma(value, value, sums.part[i]) : sums.part[i] + value;
    });
  };
  const size_t whole = width / kPanelRows * kPanelRows;
  for (size_t at = 0; at < whole; at += kPanelRows) add_column(in + at);
  if (whole < width) {
    float last[kPanelRows];
    for (size_t i = 0; i < kPanelRows; ++i) last[i] = whole + i < width ? in[whole + i] : centre;
    add_column(last);
  }
  return sum_of<Isa>(sums);
}

template <typename Isa>
void normalize(const float* in, const float* gain, const float* bias, float epsilon, size_t width,
               float* out) {
  const auto count = static_cast<float>(width);
  const float mean = bias == nullptr ? 0 : sum_about<Isa, false>(in, width, 0) / count;
  const float scale = 1 / __builtin_sqrtf(sum_about<Isa, true>(in, width, mean) / count + epsilon);
  for (size_t i = 0; i < width; ++i) out[i] = (in[i] - mean) * scale * gain[i];
  for (size_t i = 0; bias != nullptr && i < width; ++i) out[i] += bias[i];
}

/// The normal distribution's share below x, by Abramowitz and Stegun's 7.1.26: within 1e-7 of it.
template <typename Isa>
ZUBDA_INLINE typename Isa::F32 normal_share(typename Isa::F32 x) {
  const auto z = Isa::max(x, -x) * 0.70710678F;
  const auto t = 1.0F / (z * 0.3275911F + 1.0F);
  const auto series =
      ((((t * 1.061405429F - 1.453152027F) * t + 1.421413741F) * t - 0.284496736F) * t + 0.254829592F) * t;
  const auto tail = series * exp<Isa>(-z * z) * 0.5F;
  return x < 0.0F ? tail : 1.0F - tail;
}

template <typename Isa>
ZUBDA_INLINE typename Isa::F32 clamp_to(typename Isa::F32 x, float highest) {
  return Isa::min(Isa::broadcast(highest), Isa::max(Isa::broadcast(0), x));
}

template <typename Isa>
ZUBDA_INLINE typename Isa::F32 hard_sigmoid(typename Isa::F32 x) {
  return clamp_to<Isa>(Isa::fma(x, Isa::broadcast(1.0F / 6), Isa::broadcast(0.5F)), 1);
}

/// The activations that are not worth a loop of their own.
template <typename Isa>
ZUBDA_INLINE typename Isa::F32 rare_activation(Activation activation, typename Isa::F32 x) {
  using F32 = typename Isa::F32;
  if (activation == Activation::kRelu6) return clamp_to<Isa>(x, 6);
  if (activation == Activation::kHardSigmoid) return hard_sigmoid<Isa>(x);
  if (activation == Activation::kSquaredRelu) return x < 0.0F ? F32{} : x * x;
  if (activation == Activation::kSigmoid) return scaled_sigmoid<Isa>(x, Isa::broadcast(1));
  if (activation == Activation::kTanh) return scaled_sigmoid<Isa>(x + x, Isa::broadcast(2)) - 1.0F;
  const F32 clamped = Isa::min(Isa::broadcast(kSwigluLimit), x);
  return scaled_sigmoid<Isa>(clamped * kSwigluAlpha, clamped);
}

/// Calls apply(the activation, as a function of a vector).
template <typename Isa, typename Apply>
ZUBDA_INLINE void with_activation(Activation activation, const Apply& apply) {
  using F32 = typename Isa::F32;
  switch (activation) {
    case Activation::kNone: return apply([](F32 x) ZUBDA_INLINE_LAMBDA { return x; });
    case Activation::kSilu: return apply([](F32 x) ZUBDA_INLINE_LAMBDA { return scaled_sigmoid<Isa>(x, x); });
    case Activation::kGelu: return apply([](F32 x) ZUBDA_INLINE_LAMBDA { return x * normal_share<Isa>(x); });
    case Activation::kRelu: return apply([](F32 x) ZUBDA_INLINE_LAMBDA { return x < 0.0F ? F32{} : x; });
    case Activation::kGeluTanh:  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
      return apply([](F32 x) ZUBDA_INLINE_LAMBDA {
        return scaled_sigmoid<Isa>((x * x * 0.044715F + 1.0F) * x * 1.59576912F, x);
      });
    case Activation::kHardSwish:
      return apply([](F32 x) ZUBDA_INLINE_LAMBDA { return x * hard_sigmoid<Isa>(x); });
    default: return apply([=](F32 x) ZUBDA_INLINE_LAMBDA { return rare_activation<Isa>(activation, x); });
  }
}

template <typename Isa>
void activate(Activation activation, float* values, const float* factors, size_t width) {
  using F32 = typename Isa::F32;
  with_activation<Isa>(activation, [&](const auto& function) ZUBDA_INLINE_LAMBDA {
    for (size_t at = 0; at < width; at += Isa::kLanes) {
      const F32 result = function(load<F32>(values + at));
      if (factors == nullptr) {
        store(values + at, result);
        continue;
      }
      F32 factor = load<F32>(factors + at);
      if (activation == Activation::kClampedSwiglu)
        factor =
            Isa::max(Isa::broadcast(-kSwigluLimit), Isa::min(Isa::broadcast(kSwigluLimit), factor)) + 1.0F;
      store(values + at, result * factor);
    }
  });
}

template <typename Isa>
void differentiate(Activation activation, float* values, size_t width) {
  using F32 = typename Isa::F32;
  const F32 one = Isa::broadcast(1);
  // Of x * sigmoid(u), where u has the slope du.
  const auto gated = [&](F32 x, F32 u, F32 du) ZUBDA_INLINE_LAMBDA {
    const F32 gate = scaled_sigmoid<Isa>(u, one);
    return gate + x * gate * (one - gate) * du;
  };
  for (size_t at = 0; at < width; at += Isa::kLanes) {
    const auto x = load<F32>(values + at);
    F32 slope = one;
    if (activation == Activation::kSilu) slope = gated(x, x, one);
    if (activation == Activation::kRelu) slope = x > 0.0F ? one : F32{};
    if (activation == Activation::kGelu)
      slope = normal_share<Isa>(x) + x * exp<Isa>(x * x * -0.5F) * 0.39894228F;
    if (activation == Activation::kGeluTanh)
      slope =
          gated(x, (x * x * 0.044715F + 1.0F) * x * 1.59576912F, (x * x * 0.134145F + 1.0F) * 1.59576912F);
    if (activation == Activation::kSquaredRelu) slope = x > 0.0F ? x + x : F32{};
    if (activation == Activation::kSigmoid || activation == Activation::kTanh) {
      const F32 y = rare_activation<Isa>(activation, x);
      slope = (activation == Activation::kTanh ? one : y) - y * y;
    }
    if (activation == Activation::kClampedSwiglu)
      slope = x < kSwigluLimit ? gated(x, x * kSwigluAlpha, one * kSwigluAlpha) : F32{};
    if (activation == Activation::kRelu6) slope = x > 0.0F && x < 6.0F ? one : F32{};
    const F32 ramp = x > -3.0F && x < 3.0F ? one / 6.0F : F32{};
    if (activation == Activation::kHardSigmoid) slope = ramp;
    if (activation == Activation::kHardSwish) slope = hard_sigmoid<Isa>(x) + x * ramp;
    store(values + at, slope);
  }
}

template <typename Isa>
void exponentiate(float* values, float peak, size_t width) {
  for (size_t at = 0; at < width; at += Isa::kLanes)
    store(values + at, exp<Isa>(load_floats<Isa>(values + at) - peak));
}

template <typename Isa>
void to_f16(const float* in, size_t width, uint16_t* out) {
  for (size_t at = 0; at < width; at += Isa::kLanes) Isa::store_f16(out + at, load_floats<Isa>(in + at));
}

}  // namespace zubda::cpu
