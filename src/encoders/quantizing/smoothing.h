#pragma once

#include "encoders/quantizing/statistics.h"

namespace zubda::encoders {

/// Evens out the channels that share a grid, and changes the weights to match, so that the graph computes the
/// same. `strength` is the share of the unevenness that the weights which read them take on.
void smooth(Graph& graph, Statistics& statistics, double strength);

}  // namespace zubda::encoders
