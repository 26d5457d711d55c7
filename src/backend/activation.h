#pragma once

namespace zubda {

enum class Activation {
  kNone,
  kSilu,
  kGelu,
  kGeluTanh,
  kRelu,
  kSquaredRelu,
  kSigmoid,
  kTanh,
  /// gpt-oss's x * sigmoid(1.702 x), with x at most kSwigluLimit. Its factor is kept within that limit on
  /// both sides, and then has 1 added.
  kClampedSwiglu,
  // Only classifiers have these.
  kRelu6,
  kHardSigmoid,
  kHardSwish,
};

constexpr float kSwigluAlpha = 1.702F;
constexpr float kSwigluLimit = 7;

}  // namespace zubda
