#pragma once

#include "encoders/graph/config.h"
#include "encoders/onnx/file.h"

namespace zubda::encoders::onnx {

/// The graph that computes the file's result. A last softmax or sigmoid is left to the config's scoring, and
/// a vector for each token is pooled as the config says.
Graph import_graph(const ModelFile& file, const Config& config);
/// What turns the logits into the file's result, if anything does.
std::optional<Scoring> own_scoring(const ModelFile& file);

}  // namespace zubda::encoders::onnx
