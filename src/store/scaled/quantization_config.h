#pragma once

#include <optional>
#include <vector>

#include "store/model_source.h"

namespace zubda {

/// What a quantized checkpoint's config says about its tensors, beyond their names, types and shapes.
struct QuantizationConfig {
  enum class Method { kFP8, kMxfp4, kGptq, kAwq, kCompressedTensors, kModelOpt };

  /// The weights that share a scale.
  struct Tile {
    size_t rows;
    size_t columns;
    bool operator==(const Tile&) const = default;
  };

  /// Nothing if the model is not quantized. Refuses what is not implemented, and reads no weights.
  static std::optional<QuantizationConfig> load(const ModelSource& source);

  Method method;
  std::string name = {};  ///< As quant_method has it.
  /// Those that the config names. A whole tensor and a whole row need no naming.
  std::vector<Tile> tiles = {};
  /// What GPTQ's first version subtracts from its zero points.
  int zero_point_offset = 0;
  /// Whether stored zero points are all the middle code.
  bool symmetric = true;
  /// Whether some weights may lack them.
  bool zero_points_optional = false;
};

}  // namespace zubda
