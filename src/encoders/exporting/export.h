#pragma once

#include "encoders/exporting/lowering.h"
#include "encoders/graph/config.h"

// Each takes a graph as Zubda runs it, and returns the file's size.
namespace zubda::encoders {

/// F32, or with QuantizeLinear and DequantizeLinear nodes.
uint64_t export_onnx(const Config& config, const Graph& graph, ExportTarget target, AtomicFile& file);
/// For one picture. A quantized graph must have grids.
uint64_t export_tflite(const Config& config, const Graph& graph, AtomicFile& file);

}  // namespace zubda::encoders
