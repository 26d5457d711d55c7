#include "encoders/onnx/export.h"

#include <cmath>

#include "base/interrupt.h"
#include "encoders/onnx/quantized_values.h"

namespace zubda::encoders {
namespace {

using Integers = OnnxDocument::Integers;
using Kind = Shape::Kind;
using Type = OnnxDocument::Type;

int64_t whole(size_t size) { return static_cast<int64_t>(size); }

/// Pixels are [batch][channel][y][x], tokens [batch][token][channel], and single rows [batch][channel].
class Exporter {
 public:
  Exporter(const Graph& graph, size_t truncate_dim, OnnxTarget target)
      : graph_(graph), target_(target), quantized_(document, target) {
    for (const Node& node : graph.nodes) {
      throw_if_interrupted();
      std::string value = add(node, graph.shape_of(node.input), values_.empty() ? "" : values_[node.input]);
      if (!node.factors.empty()) value = op("Mul", {value, vector(node.factors)});
      if (const std::optional<Grid>& grid = graph.grid_of(values_.size()))
        value = quantized_.rounded(value, *grid);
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
    return quantized_.look_up(node.weights, ids);
  }

  std::string add_positions(const Node& node, const Shape& in, std::string value) {
    if (in.kind == Kind::kPixels) {
      value = op("Transpose", {reshape(value, {0, 0, -1})}, {{"perm", Integers{0, 2, 1}}});
      value = op("Pad", {value, document.integers({0, 1, 0, 0, 0, 0})});
    }
    const std::string count = op("Gather", {op("Shape", {value}), document.integer(1)});
    value =
        op("Add", {value, quantized_.look_up(
                              node.weights, op("Range", {document.integer(0), count, document.integer(1)}))});
    // An embedder's vectors are of single texts, whose type is part of the positions.
    if (node.bias.empty() || !graph_.logits) return value;
    const std::string types = document.input("token_type_ids", Type::kInt64, {"batch", "tokens"});
    return op(
        "Add",
        {value, op("Mul", {op("Unsqueeze", {as_floats(types), document.integers({2})}), vector(node.bias)})});
  }

  std::string convolve(const Node& node, const Shape& in, std::string value) {
    const auto [weights, bias] = quantized_.weights_and_bias(node, in, graph_.grid_of(node.input));
    value = in.kind == Kind::kPixels ? op("Conv", {value, weights, bias}, attributes_of(node.window))
                                     : op("Add", {op("MatMul", {value, weights}), bias});
    // TensorRT adds the residual to the exact sums, as Zubda does; ONNX Runtime must round them first.
    if (node.sum_grid && target_ != OnnxTarget::kTensorRt) value = quantized_.rounded(value, *node.sum_grid);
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
      case Activation::kNone: break;
    }
    return value;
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
    if (!mask_.empty())
      scores = op("Add", {scores, op("Unsqueeze", {penalties_, document.integers({1, 2})})});
    const std::string mixed = op("MatMul", {op("Softmax", {scores}, {{"axis", -1}}), part(2, {0, 2, 1, 3})});
    const std::string joined =
        reshape(op("Transpose", {mixed}, {{"perm", Integers{0, 2, 1, 3}}}), {0, 0, width});
    return node.first_only ? first_token(joined) : joined;
  }

  std::string mean_of_tokens(const std::string& value) {
    const std::string shares = op("Div", {mask_, op("ReduceSum", {mask_, document.integers({1})})});
    return op("ReduceSum",
              {op("Mul", {value, op("Unsqueeze", {shares, document.integers({2})})}), document.integers({1})},
              {{"keepdims", 0}});
  }

  const Graph& graph_;
  OnnxTarget target_;
  QuantizedValues quantized_;
  std::vector<std::string> values_;  ///< By node.
  std::string mask_;                 ///< [batch][token]: 1, or 0 for padding.
  std::string penalties_;            ///< The same, as 0 or far below it.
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
