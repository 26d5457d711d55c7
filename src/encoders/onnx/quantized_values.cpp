#include "encoders/onnx/quantized_values.h"

#include <algorithm>
#include <cmath>

namespace zubda::encoders {
namespace {

using Type = OnnxDocument::Type;

template <typename Value>
std::vector<Value> reordered(const std::vector<Value>& from, size_t rows, size_t channels, bool linear) {
  const size_t columns = from.size() / rows;
  const size_t taps = columns / channels;
  std::vector<Value> to(from.size());
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column)
      to[linear ? column * rows + row : row * columns + column % channels * taps + column / channels] =
          from[row * columns + column];
  }
  return to;
}

template <typename Value>
std::span<const std::byte> bytes_of(const std::vector<Value>& values) {
  return std::as_bytes(std::span(values));
}

}  // namespace

Grid QuantizedValues::as_written(Grid grid) const {
  if (target_ != OnnxTarget::kTensorRt) return grid;
  return {grid.scale * static_cast<float>(std::max(grid.zero, 255 - grid.zero)) / 127, 0};
}

std::string QuantizedValues::rounded(const std::string& value, Grid grid) {
  const Grid written = as_written(grid);
  const std::string scale = document_.scalar(written.scale);
  const std::string zero = document_.constant(target_ == OnnxTarget::kTensorRt ? Type::kInt8 : Type::kUint8,
                                              {}, bytes_of(std::vector{static_cast<uint8_t>(written.zero)}));
  return document_.node("DequantizeLinear",
                        {document_.node("QuantizeLinear", {value, scale, zero}), scale, zero});
}

std::pair<std::string, std::string> QuantizedValues::weights_and_bias(const Node& node, const Shape& in,
                                                                      const std::optional<Grid>& in_grid) {
  const bool linear = in.kind != Shape::Kind::kPixels;
  const auto rows = static_cast<int64_t>(node.weights.rows);
  const auto channels = static_cast<int64_t>(in.channels);
  const auto size = static_cast<int64_t>(node.window.size);
  const OnnxDocument::Integers shape =
      linear ? OnnxDocument::Integers{channels, rows} : OnnxDocument::Integers{rows, channels, size, size};
  WeightRows all = node.weights.read_all();
  if (!node.is_integer_product())
    return {document_.floats(shape, reordered(all.values, rows, channels, linear)),
            document_.floats({rows}, node.bias)};

  // ONNX Runtime keeps a convolution in integers only if its bias is in units of the sums.
  std::string bias;
  if (linear || !in_grid || target_ == OnnxTarget::kTensorRt) {
    bias = document_.floats({rows}, node.bias);
  } else {
    std::vector<float> scales = all.scales;
    std::vector<float> units;
    std::vector<int32_t> counts;
    for (int64_t row = 0; row < rows; ++row) {
      scales[row] =
          std::max(scales[row], std::abs(node.bias[row]) / in_grid->scale * 0x1p-28F);  // So that it fits.
      counts.push_back(static_cast<int32_t>(
          std::lround(node.bias[row] / units.emplace_back(scales[row] * in_grid->scale))));
    }
    all = round_rows(all.to_floats(), std::move(scales), 8);
    bias = document_.node(
        "DequantizeLinear",
        {document_.constant(Type::kInt32, {rows}, bytes_of(counts)), document_.floats({rows}, units)},
        {{"axis", 0}});
  }
  const bool shifted = target_ == OnnxTarget::kAvx2 && in_grid;
  const auto zero = static_cast<int8_t>(shifted ? 0x80 : 0);
  for (int8_t& code : all.codes) code = static_cast<int8_t>(code ^ zero);
  const Type type = shifted ? Type::kUint8 : Type::kInt8;
  return {
      document_.node("DequantizeLinear",
                     {document_.constant(type, shape, bytes_of(reordered(all.codes, rows, channels, linear))),
                      document_.floats({rows}, all.scales),
                      document_.constant(type, {rows}, bytes_of(std::vector(rows, zero)))},
                     {{"axis", linear ? 1 : 0}}),
      bias};
}

std::string QuantizedValues::look_up(const Weights& table, const std::string& indices) {
  const WeightRows all = table.read_all();
  const OnnxDocument::Integers shape = {static_cast<int64_t>(table.rows),
                                        static_cast<int64_t>(table.columns)};
  // TensorRT takes int8 constants only before a DequantizeLinear.
  if (table.bits == kFloatBits || target_ == OnnxTarget::kTensorRt)
    return document_.node("Gather", {document_.floats(shape, all.to_floats()), indices});
  const std::string codes =
      document_.node("Gather", {document_.constant(Type::kInt8, shape, bytes_of(all.codes)), indices});
  return document_.node("Mul",
                        {document_.node("Cast", {codes}, {{"to", static_cast<int64_t>(Type::kFloat)}}),
                         document_.node("Gather", {document_.floats({shape[0], 1}, all.scales), indices})});
}

}  // namespace zubda::encoders
