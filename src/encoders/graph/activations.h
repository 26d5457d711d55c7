#pragma once

#include "backend/activation.h"
#include "base/names.h"

namespace zubda::encoders {

/// Those that a graph may have.
inline const Names<Activation> kActivationNames = {{Activation::kNone, "none"},
                                                   {Activation::kRelu, "relu"},
                                                   {Activation::kRelu6, "relu6"},
                                                   {Activation::kSilu, "silu"},
                                                   {Activation::kGelu, "gelu"},
                                                   {Activation::kGeluTanh, "gelu_tanh"},
                                                   {Activation::kSigmoid, "sigmoid"},
                                                   {Activation::kHardSigmoid, "hard_sigmoid"},
                                                   {Activation::kHardSwish, "hard_swish"},
                                                   {Activation::kTanh, "tanh"},
                                                   {Activation::kSquaredRelu, "squared_relu"}};

/// For planning. Results come from the kernels.
double activation_at(Activation activation, double x);
/// For one that is its input times a gate: that gate, and the input below which it is all but shut.
struct Gating {
  Activation gate;
  float reach;
};
inline std::optional<Gating> gating_of(Activation activation) {
  if (activation == Activation::kSilu) return Gating{Activation::kSigmoid, 6.25F};
  return activation == Activation::kHardSwish ? std::optional(Gating{Activation::kHardSigmoid, 3})
                                              : std::nullopt;
}
/// Whether it only clamps, which rounding to a grid can do too.
inline bool is_clamp(Activation activation) {
  return activation == Activation::kNone || activation == Activation::kRelu ||
         activation == Activation::kRelu6;
}

}  // namespace zubda::encoders
