#include "encoders/onnx/export.h"

#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "encoders/onnx/document.h"
#include "encoders/operators/full_attention.h"

namespace zubda::encoders {
namespace {

using Integers = OnnxDocument::Integers;
using Kind = Shape::Kind;
using Type = OnnxDocument::Type;

int64_t whole(size_t size) { return static_cast<int64_t>(size); }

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

/// Pixels are [batch][channel][y][x], tokens [batch][token][channel], and single rows [batch][channel].
class Exporter {
 public:
  Exporter(const Graph& graph, size_t truncate_dim, OnnxTarget target) : graph_(graph), target_(target) {
    for (const Node& node : graph.nodes) {
      throw_if_interrupted();
      std::string value = add(node, graph.shape_of(node.input), values_.empty() ? "" : values_[node.input]);
      if (!node.factors.empty()) value = op("Mul", {value, vector(node.factors)});
      if (const std::optional<Grid>& grid = graph.grid_of(values_.size())) value = rounded(value, *grid);
      values_.push_back(value);
    }
    const size_t last = graph.logits.value_or(graph.features);
    const int64_t width = whole(std::min(graph.shape_of(last).channels, truncate_dim));
    if (truncate_dim < graph.shape_of(last).channels)
      values_[last] = op("Slice", {values_[last], document.integers({0}), document.integers({width}),
                                   document.integers({1})});
    document.output(graph.logits ? "logits" : "embedding", values_[last], {"batch", width});
  }

  OnnxDocument document;

 private:
  std::string op(const std::string& name, const std::vector<std::string>& inputs,
                 const OnnxDocument::Attributes& attributes = {}) {
    return document.node(name, inputs, attributes);
  }
  std::string with(const std::string& name, const std::string& value, float scalar) {
    return op(name, {value, document.scalar(scalar)});
  }
  std::string vector(const std::vector<float>& values) {
    return document.floats({std::ssize(values)}, values);
  }
  std::string reshape(const std::string& value, const Integers& shape) {
    return op("Reshape", {value, document.integers(shape)});
  }
  std::string as_floats(const std::string& value) {
    return op("Cast", {value}, {{"to", whole(static_cast<size_t>(Type::kFloat))}});
  }
  std::string first_token(const std::string& value) {
    return op("Gather", {value, document.integer(0)}, {{"axis", 1}});
  }

  static OnnxDocument::Attributes attributes_of(const Window& window) {
    return {{"kernel_shape", Integers(2, whole(window.size))},
            {"strides", Integers(2, whole(window.step))},
            {"pads", Integers(4, whole(window.padding))}};
  }

  std::string add(const Node& node, const Shape& in, const std::string& value) {
    switch (node.op) {
      case Op::kPixels:
        return document.input("pixel_values", Type::kFloat,
                              {"batch", 3, whole(node.shape.height), whole(node.shape.width)});
      case Op::kEmbed: return embed(node);
      case Op::kPosition: return add_positions(node, in, value);
      case Op::kConvolve: return convolve(node, in, value);
      case Op::kMaxPool: return op("MaxPool", {value}, attributes_of(node.window));
      case Op::kNormalize:
        return op("LayerNormalization", {value, vector(node.gain), vector(node.bias)},
                  {{"axis", -1}, {"epsilon", node.epsilon}});
      case Op::kAttend: return attend(node, value);
      case Op::kMean:
        return in.kind == Kind::kPixels ? op("Flatten", {op("GlobalAveragePool", {value})})
                                        : mean_of_tokens(value);
      case Op::kMax:
        if (in.kind == Kind::kPixels) return op("Flatten", {op("GlobalMaxPool", {value})});
        return op("ReduceMax", {op("Add", {value, op("Unsqueeze", {penalties_, document.integers({2})})})},
                  {{"axes", Integers{1}}, {"keepdims", 0}});
      case Op::kFirst: return first_token(value);
      case Op::kTanh: return op("Tanh", {value});
      case Op::kUnit:
        return op("Div", {value, with("Max", op("ReduceL2", {value}, {{"axes", Integers{1}}}), 1e-12F)});
      case Op::kRound: break;
    }
    return value;
  }

  std::string embed(const Node& node) {
    const std::string ids = document.input("input_ids", Type::kInt64, {"batch", "tokens"});
    mask_ = as_floats(document.input("attention_mask", Type::kInt64, {"batch", "tokens"}));
    penalties_ = with("Mul", with("Sub", mask_, 1), 1e4F);
    return look_up(node.weights, ids);
  }

  std::string add_positions(const Node& node, const Shape& in, std::string value) {
    if (in.kind == Kind::kPixels) {
      value = op("Transpose", {reshape(value, {0, 0, -1})}, {{"perm", Integers{0, 2, 1}}});
      value = op("Pad", {value, document.integers({0, 1, 0, 0, 0, 0})});
    }
    const std::string count = op("Gather", {op("Shape", {value}), document.integer(1)});
    value =
        op("Add",
           {value, look_up(node.weights, op("Range", {document.integer(0), count, document.integer(1)}))});
    // An embedder's vectors are of single texts, whose type is part of the positions.
    if (node.bias.empty() || !graph_.logits) return value;
    const std::string types = document.input("token_type_ids", Type::kInt64, {"batch", "tokens"});
    return op(
        "Add",
        {value, op("Mul", {op("Unsqueeze", {as_floats(types), document.integers({2})}), vector(node.bias)})});
  }

  std::string convolve(const Node& node, const Shape& in, std::string value) {
    const auto [weights, bias] = weights_and_bias(node, in, graph_.grid_of(node.input));
    value = in.kind == Kind::kPixels ? op("Conv", {value, weights, bias}, attributes_of(node.window))
                                     : op("Add", {op("MatMul", {value, weights}), bias});
    // TensorRT adds the residual to the exact sums, as Zubda does; ONNX Runtime must round them first.
    if (node.sum_grid && target_ != OnnxTarget::kTensorRt) value = rounded(value, *node.sum_grid);
    if (node.residual) value = op("Add", {value, values_[*node.residual]});
    const auto gated = [&](const std::string& gate) {
      return with("Mul", op("Mul", {value, with("Add", gate, 1)}), 0.5F);
    };
    switch (node.activation) {
      case Activation::kRelu: return op("Relu", {value});
      case Activation::kSilu: return op("Mul", {value, op("Sigmoid", {value})});
      case Activation::kGelu: return gated(op("Erf", {with("Div", value, std::sqrt(2.0F))}));
      case Activation::kGeluTanh:
        return gated(op(
            "Tanh",
            {with("Mul", op("Add", {value, with("Mul", with("Pow", value, 3), 0.044715F)}), 0.79788456F)}));
      default: return value;  // Encoders have no other.
    }
  }

  std::string attend(const Node& node, const std::string& value) {
    const int64_t width = whole(node.shape.channels);
    const int64_t head_dim = width / whole(node.heads);
    const auto part = [&](int64_t number, const Integers& order) {
      const std::string cut =
          op("Slice", {value, document.integers({number * width}), document.integers({(number + 1) * width}),
                       document.integers({2})});
      return op("Transpose", {reshape(cut, {0, 0, whole(node.heads), head_dim})}, {{"perm", order}});
    };
    std::string scores = with("Div", op("MatMul", {part(0, {0, 2, 1, 3}), part(1, {0, 2, 3, 1})}),
                              std::sqrt(static_cast<float>(head_dim)));
    if (!node.bias.empty()) scores = op("Add", {scores, distance_bias(node, value)});
    if (!mask_.empty())
      scores = op("Add", {scores, op("Unsqueeze", {penalties_, document.integers({1, 2})})});
    const std::string mixed = op("MatMul", {op("Softmax", {scores}, {{"axis", -1}}), part(2, {0, 2, 1, 3})});
    const std::string joined =
        reshape(op("Transpose", {mixed}, {{"perm", Integers{0, 2, 1, 3}}}), {0, 0, width});
    return node.first_only ? first_token(joined) : joined;
  }

  /// [head][query][key]. Layers with the same table share it.
  std::string distance_bias(const Node& node, const std::string& tokens) {
    std::string& made = distance_biases_[node.bias];
    if (!made.empty()) return made;
    const int64_t reach = whole(cpu::DistanceBias{node.bias, node.heads}.reach());
    const std::string count = op("Gather", {op("Shape", {tokens}), document.integer(1)});
    const std::string places = op("Range", {document.integer(0), count, document.integer(1)});
    const std::string distances = op("Sub", {places, op("Unsqueeze", {places, document.integers({1})})});
    const std::string columns = op("Clip", {op("Add", {distances, document.integer(reach)}),
                                            document.integer(0), document.integer(2 * reach)});
    return made = op("Gather", {document.floats({whole(node.heads), 2 * reach + 1}, node.bias), columns},
                     {{"axis", 1}});
  }

  std::string mean_of_tokens(const std::string& value) {
    const std::string shares = op("Div", {mask_, op("ReduceSum", {mask_, document.integers({1})})});
    return op("ReduceSum",
              {op("Mul", {value, op("Unsqueeze", {shares, document.integers({2})})}), document.integers({1})},
              {{"keepdims", 0}});
  }

  /// `value`, rounded to the grid and back.
  std::string rounded(const std::string& value, Grid grid) {
    if (target_ == OnnxTarget::kTensorRt)
      grid = {grid.scale * static_cast<float>(std::max(grid.zero, 255 - grid.zero)) / 127, 0};
    const std::string scale = document.scalar(grid.scale);
    const std::string zero = document.constant(target_ == OnnxTarget::kTensorRt ? Type::kInt8 : Type::kUint8,
                                               {}, bytes_of(std::vector{static_cast<uint8_t>(grid.zero)}));
    return op("DequantizeLinear", {op("QuantizeLinear", {value, scale, zero}), scale, zero});
  }

  /// A convolution's weights, [out][in][y][x], or a linear layer's, [in][out]; and its bias.
  std::pair<std::string, std::string> weights_and_bias(const Node& node, const Shape& in,
                                                       const std::optional<Grid>& in_grid) {
    const bool linear = in.kind != Kind::kPixels;
    const int64_t rows = whole(node.weights.rows);
    const int64_t channels = whole(in.channels);
    const int64_t size = whole(node.window.size);
    const Integers shape = linear ? Integers{channels, rows} : Integers{rows, channels, size, size};
    WeightRows all = node.weights.read_all();
    if (!node.is_integer_product())
      return {document.floats(shape, reordered(all.values, rows, channels, linear)), vector(node.bias)};

    // ONNX Runtime keeps a convolution in integers only if its bias is in units of the sums.
    std::string bias;
    if (linear || !in_grid || target_ == OnnxTarget::kTensorRt) {
      bias = vector(node.bias);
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
      bias = op("DequantizeLinear",
                {document.constant(Type::kInt32, {rows}, bytes_of(counts)), vector(units)}, {{"axis", 0}});
    }
    const bool shifted = target_ == OnnxTarget::kAvx2 && in_grid;
    const auto zero = static_cast<int8_t>(shifted ? 0x80 : 0);
    for (int8_t& code : all.codes) code = static_cast<int8_t>(code ^ zero);
    const Type type = shifted ? Type::kUint8 : Type::kInt8;
    return {op("DequantizeLinear",
               {document.constant(type, shape, bytes_of(reordered(all.codes, rows, channels, linear))),
                vector(all.scales), document.constant(type, {rows}, bytes_of(std::vector(rows, zero)))},
               {{"axis", linear ? 1 : 0}}),
            bias};
  }

  /// The rows of a table at `indices`.
  std::string look_up(const Weights& table, const std::string& indices) {
    const WeightRows all = table.read_all();
    const Integers shape = {whole(table.rows), whole(table.columns)};
    // TensorRT takes int8 constants only before a DequantizeLinear.
    if (table.bits == kFloatBits || target_ == OnnxTarget::kTensorRt)
      return op("Gather", {document.floats(shape, all.to_floats()), indices});
    const std::string codes =
        op("Gather", {document.constant(Type::kInt8, shape, bytes_of(all.codes)), indices});
    return op("Mul", {as_floats(codes), op("Gather", {document.floats({shape[0], 1}, all.scales), indices})});
  }

  const Graph& graph_;
  OnnxTarget target_;
  std::vector<std::string> values_;  ///< By node.
  std::string mask_;                 ///< [batch][token]: 1, or 0 for padding.
  std::string penalties_;            ///< The same, as 0 or far below it.
  std::map<std::vector<float>, std::string> distance_biases_;
};

}  // namespace

uint64_t export_onnx(const Config& config, const Graph& graph, OnnxTarget target, AtomicFile& file) {
  Exporter exporter(graph, config.truncate_dim, target);
  // What must be done to a text before it is tokenized.
  if (!config.prompt.empty()) exporter.document.add_property("prompt", config.prompt);
  if (config.lower_case) exporter.document.add_property("do_lower_case", "true");
  if (!graph.takes_images())
    exporter.document.add_property("max_seq_length",
                                   std::to_string(std::min(graph.shape_of(0).height, config.most_tokens)));
  const Names<Scoring> kScoringNames = {
      {Scoring::kSoftmax, "softmax"}, {Scoring::kSigmoid, "sigmoid"}, {Scoring::kNone, "none"}};
  if (graph.logits) exporter.document.add_property("scores", kScoringNames.of(config.scoring));
  if (graph.logits)
    exporter.document.add_property("labels",
                                   Json(Json::Array(config.labels.begin(), config.labels.end())).dump());
  return exporter.document.write(file);
}

}  // namespace zubda::encoders
