#pragma once

#include "encoders/quantizing/trained_graph.h"

namespace zubda::encoders {

/// Gives training its start (GPTQ, Frantar et al., 2022): rounds each layer's columns in turn, and moves
/// those still to come so that they make up for the error on these items.
void feed_errors_forward(TrainedGraph& student, const Graph& floats, std::span<const Item> items,
                         const Machine& machine);

}  // namespace zubda::encoders
