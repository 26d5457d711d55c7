#pragma once

#include "encoders/running/steps.h"

namespace zubda::encoders {

/// Runs a kRound or a kGate.
void join(cpu::Workers& workers, const Batch& batch, const Node& node, const cpu::EncoderRows& in,
          const cpu::EncoderRows& second, const Shape& second_shape, const cpu::EncoderRows& out);
/// Of each thread's scratch.
size_t joining_bytes(const Shape& shape);

}  // namespace zubda::encoders
