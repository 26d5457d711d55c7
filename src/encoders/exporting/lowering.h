#pragma once

#include "encoders/graph/graph.h"

namespace zubda::encoders {

enum class ExportTarget {
  kAvx2,      ///< ONNX, with signed weights where ONNX Runtime cannot saturate with them on any CPU.
  kVnni,      ///< ONNX, with signed weights throughout.
  kTensorRt,  ///< ONNX, all signed, with zeros of 0.
  kTflite,
};
inline const Names<ExportTarget> kOnnxTargetNames = {
    {ExportTarget::kAvx2, "avx2"}, {ExportTarget::kVnni, "vnni"}, {ExportTarget::kTensorRt, "tensorrt"}};

/// The graph with every rounding that the target's runtime needs, as a node of its own. Zubda adds a residual
/// and applies an activation to exact sums, but other runtimes round before each. The exporters write this.
Graph lowered(const Graph& graph, ExportTarget target);
/// That, computing as the runtime does, to measure an export with.
Graph as_exported(const Graph& graph, ExportTarget target);

/// Whether a convolution's `sum_grid` is for its sums times its factors.
bool has_scaled_sums(const Graph& graph, const Node& node);
/// Whether ONNX has the node's channels last, and so a convolution as a MatMul.
bool has_channels_last(const Graph& graph, size_t node);
/// Whether a layer with no grid before it rounds each row of its input as it runs. If not, it works in
/// floats.
inline bool rounds_rows(const Node& layer, ExportTarget target) {
  return layer.is_integer_product() && layer.shape.kind != Shape::Kind::kPixels &&
         (target == ExportTarget::kAvx2 || target == ExportTarget::kVnni);
}

/// A layer's weights, and its bias in units of its sums, as integer runtimes want it.
struct IntegerLayer {
  IntegerLayer(const Node& layer, const Grid& input);

  WeightRows weights;
  std::vector<int32_t> bias;
  std::vector<float> units;
};

}  // namespace zubda::encoders
