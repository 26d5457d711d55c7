#pragma once

#include "encoders/running/steps.h"
#include "quantize/training/algebra.h"

namespace zubda::encoders {

struct StepRecord {
  const Node& node;
  const Shape& in_shape;
  View in;
  View out;
  View in_gradient;   ///< Added to.
  View out_gradient;  ///< Used up.
};

/// For any node but the first that cannot round.
void reverse_step(const Algebra& algebra, const Batch& batch, const StepRecord& step);

}  // namespace zubda::encoders
