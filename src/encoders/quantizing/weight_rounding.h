#pragma once

#include "encoders/quantizing/statistics.h"

namespace zubda::encoders {

/// Rounds each row on the scale with the least error under its inputs' sizes, and moves the mean of what
/// error remains into the bias.
void round_convolution(Node& node, const Shape& in, const ChannelStatistics& input, const Rounding& rounding,
                       ThreadPool& pool);

}  // namespace zubda::encoders
