#include "encoders/graph/activations.h"

#include <cmath>
#include <numbers>

namespace zubda::encoders {

double activation_at(Activation activation, double x) {
  switch (activation) {
    case Activation::kRelu: return std::max(x, 0.0);
    case Activation::kRelu6: return std::clamp(x, 0.0, 6.0);
    case Activation::kSquaredRelu: return x * std::max(x, 0.0);
    case Activation::kSigmoid: return 1 / (1 + std::exp(-x));
    case Activation::kHardSigmoid: return std::clamp(x / 6 + 0.5, 0.0, 1.0);
    case Activation::kSilu: return x * activation_at(Activation::kSigmoid, x);
    case Activation::kHardSwish: return x * activation_at(Activation::kHardSigmoid, x);
    case Activation::kTanh: return std::tanh(x);
    case Activation::kGelu: return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    default: return x;
  }
}

}  // namespace zubda::encoders
