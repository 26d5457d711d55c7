#pragma once

#include "base/file.h"
#include "base/json.h"

namespace zubda::testing {

/// For the weights and the bias of each layer of a float graph: a random loss's slope along its gradient, by
/// the backward pass and by central differences.
Json encoder_differences(const Path& folder);
/// Writes a graph with 4-bit weights, and gives some items, a linear loss, and the gradients of it.
Json encoder_gradients(const Path& folder, const Path& graph_file);

}  // namespace zubda::testing
