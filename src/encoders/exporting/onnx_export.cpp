#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "encoders/exporting/export.h"
#include "encoders/exporting/onnx_document.h"
#include "encoders/running/steps.h"

namespace zubda::encoders {
namespace {

using Integers = OnnxDocument::Integers;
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

/// Pixels are [batch][channel][y][x] unless has_channels_last(), tokens [batch][token][channel], and single
/// rows [batch][channel].
class Exporter {
 public:
  Exporter(const Graph& graph, const Config& config, ExportTarget target) : graph_(graph), target_(target) {
    for (const Node& node : graph.nodes) {
      throw_if_interrupted();
      values_.push_back(
          finish(node, add(node, graph.shape_of(node.input),
                           values_.empty() ? "" : read(node.input, wants_channels_last(node)))));
    }
    const size_t last = graph.logits.value_or(graph.features);
    const int64_t width =
        whole(std::min(graph.shape_of(last).channels, graph.logits ? SIZE_MAX : config.truncate_dim));
    if (width < whole(graph.shape_of(last).channels)) values_[last] = slice(values_[last], 1, 0, width);
    if (config.task == Task::kAnswers) {
      for (const int64_t end : {0, 1})
        document.output(end == 0 ? "start_logits" : "end_logits",
                        op("Gather", {values_[last], document.integer(end)}, {{"axis", 2}}),
                        {"batch", "tokens"});
    } else if (config.task == Task::kTokens) {
      document.output("logits", values_[last], {"batch", "tokens", width});
    } else {
      document.output(graph.logits ? "logits" : "embedding", values_[last], {"batch", width});
    }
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
  std::string slice(const std::string& value, int64_t axis, int64_t first, int64_t end) {
    return op("Slice",
              {value, document.integers({first}), document.integers({end}), document.integers({axis})});
  }
  std::string places_in(const std::string& tokens) {
    return op("Range", {document.integer(0), op("Gather", {op("Shape", {tokens}), document.integer(1)}),
                        document.integer(1)});
  }
  std::string first_token(const std::string& value) {
    return op("Gather", {value, document.integer(0)}, {{"axis", 1}});
  }

  static OnnxDocument::Attributes attributes_of(const Window& window) {
    return {{"kernel_shape", Integers(2, whole(window.size))},
            {"strides", Integers(2, whole(window.step))},
            {"pads", Integers{whole(window.padding), whole(window.padding),
                              whole(window.padding + window.extra), whole(window.padding + window.extra)}}};
  }

  /// Of the node that is being added.
  bool is_channels_last() const { return has_channels_last(graph_, values_.size()); }
  bool wants_channels_last(const Node& node) const {
    return (node.can_round() || node.op == Op::kNormalize) && is_channels_last();
  }

  /// ONNX Runtime keeps an operation in integers only if each input comes straight from a DequantizeLinear.
  std::string rounded_again(const std::string& value, size_t node) {
    const std::optional<Grid>& grid = graph_.grid_of(node);
    return grid ? rounded(value, *grid) : value;
  }

  std::string read(size_t node, bool channels_last) {
    if (graph_.shape_of(node).kind != Shape::Kind::kPixels ||
        has_channels_last(graph_, node) == channels_last)
      return values_[node];
    return rounded_again(op("Transpose", {values_[node]},
                            {{"perm", channels_last ? Integers{0, 2, 3, 1} : Integers{0, 3, 1, 2}}}),
                         node);
  }

  /// A node's residual, activation, factors and grid.
  std::string finish(const Node& node, std::string value) {
    const std::optional<Grid>& grid = graph_.grid_of(values_.size());
    if (node.residual) {
      std::string other = read(*node.residual, is_channels_last());
      if (graph_.shape_of(*node.residual) != node.shape)
        other = rounded_again(reshape(other, node.shape.kind == Shape::Kind::kPixels ? Integers{0, -1, 1, 1}
                                                                                     : Integers{0, 1, -1}),
                              *node.residual);
      value = op(node.op == Op::kGate ? "Mul" : "Add", {value, other});
    }
    if (node.op == Op::kRound && node.activation == Activation::kHardSigmoid && grid && grid->zero == 0 &&
        grid->scale == 1.0F / 255 && node.factors.empty() && target_ != ExportTarget::kTensorRt) {
      // ONNX Runtime has no such integer operation. But x + 3, rounded to a grid from 0 to 6, has its codes.
      const std::string zero = document.constant(Type::kUint8, {}, bytes_of(std::vector<uint8_t>{0}));
      const std::string three =
          op("DequantizeLinear", {document.constant(Type::kUint8, {}, bytes_of(std::vector<uint8_t>{255})),
                                  document.scalar(3.0F / 255), zero});
      const std::string codes =
          op("QuantizeLinear", {op("Add", {value, three}), document.scalar(6.0F / 255), zero});
      return op("DequantizeLinear", {codes, document.scalar(grid->scale), zero});
    }
    value = activate(node.activation, value);
    if (!node.factors.empty())
      value = op("Mul", {value, document.floats(is_channels_last() ? Integers{std::ssize(node.factors)}
                                                                   : Integers{std::ssize(node.factors), 1, 1},
                                                node.factors)});
    return grid ? rounded(value, *grid) : value;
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
      case Op::kAveragePool: return op("AveragePool", {value}, attributes_of(node.window));
      case Op::kRotate: return rotate(node, value);
      case Op::kLast: return last_token(value);
      case Op::kNormalize:
        if (node.bias.empty()) return rms_norm(value, node.gain, node.epsilon);
        return op("LayerNormalization", {value, vector(node.gain), vector(node.bias)},
                  {{"axis", -1}, {"epsilon", node.epsilon}});
      case Op::kAttend: return attend(node, value);
      case Op::kMean:
        return in.kind == Shape::Kind::kPixels ? reshape(op("GlobalAveragePool", {value}), {0, -1})
                                               : mean_of_tokens(value);
      case Op::kMax:
        if (in.kind == Shape::Kind::kPixels) return op("Flatten", {op("GlobalMaxPool", {value})});
        return op("ReduceMax", {op("Add", {value, op("Unsqueeze", {penalties_, document.integers({2})})})},
                  {{"axes", Integers{1}}, {"keepdims", 0}});
      case Op::kFirst: return first_token(value);
      case Op::kTanh: return op("Tanh", {value});
      case Op::kUnit:
        return op("Div", {value, with("Max", op("ReduceL2", {value}, {{"axes", Integers{1}}}), 1e-12F)});
      case Op::kRound:
      case Op::kGate: break;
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
    if (in.kind == Shape::Kind::kPixels) {
      value = op("Transpose", {reshape(value, {0, 0, -1})}, {{"perm", Integers{0, 2, 1}}});
      value = op("Pad", {value, document.integers({0, 1, 0, 0, 0, 0})});
    }
    value = op("Add", {value, look_up(node.weights, places_in(value))});
    // An embedder's vectors are of single texts, whose type is part of the positions.
    if (node.bias.empty() || !graph_.logits) return value;
    const std::string types = document.input("token_type_ids", Type::kInt64, {"batch", "tokens"});
    return op(
        "Add",
        {value, op("Mul", {op("Unsqueeze", {as_floats(types), document.integers({2})}), vector(node.bias)})});
  }

  std::string convolve(const Node& node, const Shape& in, const std::string& value) {
    const bool linear = is_channels_last();
    const bool has_grid = graph_.grid_of(node.input).has_value();
    const auto [weights, bias] = weights_and_bias(node, in, linear, graph_.grid_of(node.input));
    if (!has_grid && rounds_rows(node, target_)) return multiply_rounded_rows(node, value, weights);
    if (linear && has_grid && in.kind == Shape::Kind::kOne) return op("Gemm", {value, weights, bias});
    if (linear) return op("Add", {op("MatMul", {value, weights}), bias});
    OnnxDocument::Attributes attributes = attributes_of(node.window);
    attributes["group"] = whole(node.groups);
    return op("Conv", {value, weights, bias}, attributes);
  }

  /// ONNX's own dynamic rounding has one grid for a whole batch, so each row is brought to a fixed grid here.
  std::string multiply_rounded_rows(const Node& node, const std::string& value, const std::string& weights) {
    const OnnxDocument::Attributes in_row = {{"axes", Integers{-1}}};
    const std::string depth = op("Neg", {with("Min", op("ReduceMin", {value}, in_row), 0)});
    const std::string scale =
        with("Max", with("Div", op("Add", {with("Max", op("ReduceMax", {value}, in_row), 0), depth}), 255),
             1e-30F);
    const std::string zero = op("Round", {op("Div", {depth, scale})});
    const std::string sums = op(
        "MatMul", {rounded(op("Add", {op("Mul", {value, op("Reciprocal", {scale})}), zero}), {}), weights});
    // One small product gives what the zero added, and the bias.
    const std::vector<float> all = node.weights.read_all().to_floats();
    std::vector<float> terms(node.weights.rows);
    for (size_t at = 0; at < all.size(); ++at) terms[at / node.weights.columns] -= all[at];
    terms.insert(terms.end(), node.bias.begin(), node.bias.end());
    const std::string shares =
        op("Concat", {op("Mul", {zero, scale}), with("Add", with("Mul", zero, 0), 1)}, {{"axis", -1}});
    return op("Add", {op("Mul", {sums, scale}),
                      op("MatMul", {shares, document.floats({2, whole(node.weights.rows)}, terms)})});
  }

  std::string rms_norm(const std::string& value, const std::vector<float>& gain, float epsilon) {
    const std::string squares = op("ReduceMean", {with("Pow", value, 2)}, {{"axes", Integers{-1}}});
    return op("Mul", {op("Div", {value, op("Sqrt", {with("Add", squares, epsilon)})}), vector(gain)});
  }

  std::string rotate(const Node& node, const std::string& value) {
    const int64_t pairs = std::ssize(node.bias);
    const int64_t heads = whole(node.heads);
    const int64_t turned = heads + whole(node.groups);
    const std::string by_head = reshape(value, {0, 0, -1, 2 * pairs});
    const std::string angles =
        op("Mul", {reshape(as_floats(places_in(value)), {-1, 1, 1}), vector(node.bias)});
    const std::string cos = op("Cos", {angles});
    const std::string sin = op("Sin", {angles});
    const auto turn = [&](int64_t first, int64_t end, int64_t number) {
      const auto gain = node.gain.begin() + number * 2 * pairs;
      const std::string normalized =
          rms_norm(slice(by_head, 2, first, end), {gain, gain + 2 * pairs}, node.epsilon);
      const std::string x = slice(normalized, 3, 0, pairs);
      const std::string y = slice(normalized, 3, pairs, 2 * pairs);
      return op("Concat",
                {op("Sub", {op("Mul", {x, cos}), op("Mul", {y, sin})}),
                 op("Add", {op("Mul", {y, cos}), op("Mul", {x, sin})})},
                {{"axis", 3}});
    };
    Integers sources;
    for (size_t head = 0; head < 3 * node.heads; ++head) sources.push_back(whole(rotated_head(node, head)));
    const std::string all =
        op("Concat", {turn(0, heads, 0), turn(heads, turned, 1), slice(by_head, 2, turned, INT32_MAX)},
           {{"axis", 2}});
    return reshape(op("Gather", {all, document.integers(sources)}, {{"axis", 2}}), {0, 0, -1});
  }

  std::string last_token(const std::string& value) {
    const std::string count = op("Cast", {op("ReduceSum", {mask_, document.integers({1})})},
                                 {{"to", whole(static_cast<size_t>(Type::kInt64))}});
    return op("GatherND", {value, op("Sub", {count, document.integer(1)})}, {{"batch_dims", 1}});
  }

  std::string activate(Activation activation, const std::string& value) {
    const auto gated = [&](const std::string& gate) {
      return with("Mul", op("Mul", {value, with("Add", gate, 1)}), 0.5F);
    };
    switch (activation) {
      case Activation::kRelu6: return op("Clip", {value, document.scalar(0), document.scalar(6)});
      case Activation::kSquaredRelu: return op("Mul", {value, op("Relu", {value})});
      case Activation::kSigmoid: return op("Sigmoid", {value});
      case Activation::kTanh: return op("Tanh", {value});
      case Activation::kHardSigmoid: return op("HardSigmoid", {value}, {{"alpha", 1.0F / 6}});
      case Activation::kHardSwish: return op("HardSwish", {value});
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
      const std::string cut = slice(value, 2, number * width, (number + 1) * width);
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
    const std::string places = places_in(tokens);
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
    if (target_ == ExportTarget::kTensorRt) grid.zero = 0;  // Signed.
    const std::string scale = document.scalar(grid.scale);
    const std::string zero =
        document.constant(target_ == ExportTarget::kTensorRt ? Type::kInt8 : Type::kUint8, {},
                          bytes_of(std::vector{static_cast<uint8_t>(grid.zero)}));
    return op("DequantizeLinear", {op("QuantizeLinear", {value, scale, zero}), scale, zero});
  }

  /// A convolution's weights, [out][in][y][x], or a linear layer's, [in][out]; and its bias.
  std::pair<std::string, std::string> weights_and_bias(const Node& node, const Shape& in, bool linear,
                                                       const std::optional<Grid>& in_grid) {
    const int64_t rows = whole(node.weights.rows);
    const int64_t channels = whole(in.channels / node.groups);
    const int64_t size = whole(node.window.size);
    const Integers shape = linear ? Integers{channels, rows} : Integers{rows, channels, size, size};
    WeightRows all = node.weights.read_all();
    if (!node.is_integer_product() || (node.is_depthwise() && !in_grid))
      return {document.floats(shape, reordered(all.to_floats(), rows, channels, linear)), vector(node.bias)};

    // ONNX Runtime keeps a convolution or a Gemm in integers only if its bias is in units of the sums.
    std::string bias;
    if ((linear && in.kind != Shape::Kind::kOne) || !in_grid || target_ == ExportTarget::kTensorRt) {
      if (in_grid || !rounds_rows(node, target_)) bias = vector(node.bias);  // Or a product holds it.
    } else {
      IntegerLayer layer(node, *in_grid);
      all = std::move(layer.weights);
      bias = op("DequantizeLinear",
                {document.constant(Type::kInt32, {rows}, bytes_of(layer.bias)), vector(layer.units)},
                {{"axis", 0}});
    }
    // Its depthwise kernels widen the bytes first.
    const bool shifted = target_ == ExportTarget::kAvx2 && node.weights.run == 0 && !node.is_depthwise();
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
    if (table.bits == kFloatBits || target_ == ExportTarget::kTensorRt)
      return op("Gather", {document.floats(shape, all.to_floats()), indices});
    const std::string codes =
        op("Gather", {document.constant(Type::kInt8, shape, bytes_of(all.codes)), indices});
    return op("Mul", {as_floats(codes), op("Gather", {document.floats({shape[0], 1}, all.scales), indices})});
  }

  const Graph& graph_;
  ExportTarget target_;
  std::vector<std::string> values_;  ///< By node.
  std::string mask_;                 ///< [batch][token]: 1, or 0 for padding.
  std::string penalties_;            ///< The same, as 0 or far below it.
  std::map<std::vector<float>, std::string> distance_biases_;
};

}  // namespace

uint64_t export_onnx(const Config& config, const Graph& graph, ExportTarget target, AtomicFile& file) {
  const Graph steps = lowered(graph, target);
  Exporter exporter(steps, config, target);
  for (const auto& [key, value] : config.metadata(graph)) exporter.document.add_property(key, value);
  return exporter.document.write(file);
}

}  // namespace zubda::encoders
