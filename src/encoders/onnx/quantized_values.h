#pragma once

#include "encoders/onnx/document.h"
#include "encoders/onnx/export.h"

namespace zubda::encoders {

/// Writes grids and weights in the types that a target wants.
class QuantizedValues {
 public:
  QuantizedValues(OnnxDocument& document, OnnxTarget target) : document_(document), target_(target) {}

  /// `value`, rounded to the grid and back.
  std::string rounded(const std::string& value, Grid grid);
  /// A convolution's weights, [out][in][y][x], or a linear layer's, [in][out]; and its bias.
  std::pair<std::string, std::string> weights_and_bias(const Node& node, const Shape& in,
                                                       const std::optional<Grid>& in_grid);
  /// The rows of a table at `indices`.
  std::string look_up(const Weights& table, const std::string& indices);

 private:
  Grid as_written(Grid grid) const;

  OnnxDocument& document_;
  OnnxTarget target_;
};

}  // namespace zubda::encoders
