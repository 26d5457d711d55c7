#pragma once

#include "base/names.h"
#include "encoders/graph/config.h"

namespace zubda::encoders {

/// How the integers of an ONNX file are written.
enum class OnnxTarget {
  kAvx2,      ///< All unsigned, which ONNX Runtime multiplies without saturating on any CPU.
  kVnni,      ///< Signed weights: faster with VNNI or on Arm, but wrong on x86 without VNNI.
  kTensorRt,  ///< All signed, with zeros of 0.
};
inline const Names<OnnxTarget> kOnnxTargetNames = {
    {OnnxTarget::kAvx2, "avx2"}, {OnnxTarget::kVnni, "vnni"}, {OnnxTarget::kTensorRt, "tensorrt"}};

/// F32, or with QuantizeLinear and DequantizeLinear nodes. Returns the file's size.
uint64_t export_onnx(const Config& config, const Graph& graph, OnnxTarget target, AtomicFile& file);

}  // namespace zubda::encoders
