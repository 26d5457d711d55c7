#include <cmath>

#include "base/error.h"
#include "base/interrupt.h"
#include "encoders/exporting/export.h"
#include "encoders/exporting/tflite_document.h"
#include "encoders/graph/activations.h"

namespace zubda::encoders {
namespace {

/// Every value is [1][y][x][channel], with tokens along y. An operation is in int8 if its inputs and its
/// result have grids, and otherwise in floats.
class TfliteExporter {
 public:
  explicit TfliteExporter(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      throw_if_interrupted();
      values_.push_back(add(node));
    }
    document[values_[0]].name = "pixel_values";
    Tensor row = document[values_.back()];
    row.shape = {1, row.shape.back()};
    row.name = graph.logits ? "logits" : "embedding";
    output = document.operation(Code::kReshape, {values_.back(), integers(row.shape)}, row);
  }

  TfliteDocument document;
  int32_t output = 0;

 private:
  using Code = TfliteDocument::Code;
  using Sizes = TfliteDocument::Sizes;
  using Tensor = TfliteDocument::Tensor;
  using Kind = TfliteDocument::Type;
  using MaybeGrid = std::optional<Grid>;

  static int32_t narrow(size_t size) { return static_cast<int32_t>(size); }
  static Sizes sizes_of(const Shape& shape) {
    return {1, narrow(shape.height), narrow(shape.width), narrow(shape.channels)};
  }
  static Tensor on_grid(Sizes shape, const MaybeGrid& grid) {
    return grid ? Tensor{std::move(shape), Kind::kInt8, {grid->scale}, grid->zero - 128}
                : Tensor{std::move(shape)};
  }
  static int8_t clamp_of(Activation activation) {
    return static_cast<int8_t>(activation == Activation::kRelu    ? 1
                               : activation == Activation::kRelu6 ? 3
                                                                  : 0);
  }

  MaybeGrid grid_at(int32_t value) {
    const Tensor& tensor = document[value];
    return tensor.scales.empty() ? MaybeGrid()
                                 : Grid{tensor.scales[0], static_cast<int32_t>(tensor.zero) + 128};
  }
  int32_t integers(const Sizes& values, const Sizes& shape = {}) {
    return document.tensor({shape.empty() ? Sizes{narrow(values.size())} : shape, Kind::kInt32},
                           std::as_bytes(std::span(values)));
  }
  int32_t floats(const std::vector<float>& values, const Sizes& shape = {}) {
    return document.tensor({shape.empty() ? Sizes{narrow(values.size())} : shape},
                           std::as_bytes(std::span(values)));
  }
  /// A number above 0, as a float or as a code.
  int32_t number(float value, bool coded) {
    constexpr int8_t kTop = 127;
    return coded ? document.tensor(on_grid({1}, Grid{value / 255, 0}), std::as_bytes(std::span(&kTop, 1)))
                 : floats({value});
  }
  /// With a result of the first input's shape.
  int32_t apply(Code code, const Sizes& inputs, const MaybeGrid& grid = {},
                const TfliteDocument::Options& options = {}) {
    return document.operation(code, inputs, on_grid(document[inputs[0]].shape, grid), options);
  }
  int32_t as_floats(int32_t value) { return grid_at(value) ? apply(Code::kDequantize, {value}) : value; }
  int32_t brought_to(int32_t value, const MaybeGrid& grid) {
    const MaybeGrid own = grid_at(value);
    if (!grid) return as_floats(value);
    return own && own->scale == grid->scale && own->zero == grid->zero
               ? value
               : apply(Code::kQuantize, {value}, grid);
  }
  int32_t reshape(int32_t value, const Sizes& shape) {
    return document.operation(Code::kReshape, {value, integers(shape)}, {shape});
  }
  int32_t slice(int32_t value, const Sizes& first, const Sizes& shape) {
    return document.operation(Code::kSlice, {value, integers(first), integers(shape)}, {shape});
  }
  int32_t transpose(int32_t value, const Sizes& order) {
    Sizes shape;
    for (const int32_t axis : order) shape.push_back(document[value].shape[axis]);
    return document.operation(Code::kTranspose, {value, integers(order)}, {shape});
  }
  int32_t reduce(Code code, int32_t value, const Sizes& axes, const MaybeGrid& grid = {}) {
    Sizes shape = document[value].shape;
    for (const int32_t axis : axes) shape[axis] = 1;
    return document.operation(code, {value, integers(axes)}, on_grid(shape, grid), {int8_t{1}});
  }
  int32_t pad(int32_t value, Sizes before_and_after, bool with_lowest = false) {
    Tensor padded = document[value];
    for (size_t at = 0; at < before_and_after.size(); ++at) padded.shape[at / 2] += before_and_after[at];
    Sizes inputs = {value, integers(before_and_after, {4, 2})};
    constexpr int8_t kLowest = -128;
    if (with_lowest)
      inputs.push_back(grid_at(value) ? document.tensor(on_grid({1}, grid_at(value)),
                                                        std::as_bytes(std::span(&kLowest, 1)))
                                      : floats({-3e38F}));
    return document.operation(with_lowest ? Code::kPadWith : Code::kPad, inputs, padded);
  }

  /// The grid that the node's only reader rounds it to, so that it need never be floats.
  MaybeGrid next_grid() const {
    const size_t index = values_.size();
    const auto reader =
        std::find_if(graph_.nodes.begin() + static_cast<ptrdiff_t>(index) + 1, graph_.nodes.end(),
                     [&](const Node& other) { return other.input == index; });
    const bool only_rounds = reader != graph_.nodes.end() && reader->op == Op::kRound && !reader->residual &&
                             reader->factors.empty() && reader->activation == Activation::kNone;
    return only_rounds && graph_.readers_of(index) == 1 ? reader->grid : MaybeGrid();
  }

  /// Pads the value if the format's own rule would not. Returns that rule: 0 for SAME, 1 for VALID.
  int8_t fit_window(const Node& node, int32_t& value) {
    const Window& window = node.window;
    const Shape& in = graph_.shape_of(node.input);
    const auto is_same = [&](size_t side) {
      const size_t all = std::max((side - 1) / window.step * window.step + window.size, side) - side;
      return all / 2 == window.padding && window.outputs(side) == divide_up(side, window.step);
    };
    if (window.padded(0) == 0) return 1;
    if (is_same(in.height) && is_same(in.width)) return 0;
    if (node.op == Op::kAveragePool)
      fail("TensorFlow Lite cannot pad this model's average pooling; use --onnx");
    const Activation before = graph_.nodes[node.input].activation;
    const int32_t after = narrow(window.padding + window.extra);
    value = pad(value, {0, 0, narrow(window.padding), after, narrow(window.padding), after, 0, 0},
                node.op == Op::kMaxPool && clamp_of(before) == 0);
    return 1;
  }

  int32_t pool_windows(const Node& node, int32_t value) {
    const int8_t rule = fit_window(node, value);
    const int32_t step = narrow(node.window.step);
    const int32_t size = narrow(node.window.size);
    return document.operation(node.op == Op::kMaxPool ? Code::kMaxPool : Code::kAveragePool, {value},
                              on_grid(sizes_of(node.shape), grid_at(value)), {rule, step, step, size, size});
  }

  template <typename Value>
  static std::vector<Value> in_order(std::vector<Value> values, const Node& node) {
    const std::vector<Value> by_row = values;
    for (size_t at = 0; node.is_depthwise() && at < values.size(); ++at)
      values[at % node.weights.columns * node.weights.rows + at / node.weights.columns] = by_row[at];
    return values;
  }

  int32_t convolve(const Node& node, int32_t value) {
    const MaybeGrid in_grid = grid_at(value);
    const bool is_plain = is_clamp(node.activation) && !node.residual && node.factors.empty();
    const bool coded = node.is_integer_product() && in_grid && node.grid && is_plain;
    if (!coded) value = as_floats(value);
    const int32_t rows = narrow(node.weights.rows);
    const int32_t size = narrow(node.window.size);
    const Sizes shape = node.is_depthwise()
                            ? Sizes{1, size, size, rows}
                            : Sizes{rows, size, size, narrow(node.weights.columns) / size / size};
    const int8_t rule = fit_window(node, value);
    Sizes inputs = {value};
    if (coded) {
      const IntegerLayer layer(node, *in_grid);
      const std::vector<int8_t> codes = in_order(layer.weights.codes, node);
      inputs.push_back(
          document.tensor({shape, Kind::kInt8, layer.weights.scales, 0, node.is_depthwise() ? 3 : 0},
                          std::as_bytes(std::span(codes))));
      inputs.push_back(
          document.tensor({{rows}, Kind::kInt32, layer.units}, std::as_bytes(std::span(layer.bias))));
    } else {
      inputs.insert(inputs.end(),
                    {floats(in_order(node.weights.read_all().to_floats(), node), shape), floats(node.bias)});
    }
    TfliteDocument::Options options = {rule, narrow(node.window.step), narrow(node.window.step)};
    if (node.is_depthwise()) options.emplace_back(1);
    options.emplace_back(clamp_of(is_plain ? node.activation : Activation::kNone));
    value = document.operation(node.is_depthwise() ? Code::kDepthwise : Code::kConvolve, inputs,
                               on_grid(sizes_of(node.shape), coded ? node.grid : MaybeGrid()), options);
    if (coded) scaled_with_[value] = {value, inputs[1], inputs[2]};
    return is_plain ? brought_to(value, node.grid) : finish(node, value);
  }

  /// XNNPACK has no int8 hard sigmoid. But if a convolution's scales say that it gives k x, then adding 3 k
  /// and rounding to a grid up to 6 k gives 6 k times the gate. That is right with k = 1/6; and if the gate
  /// then multiplies k x itself, with k = 1 / sqrt(6).
  int32_t hard_gate(const Node& node, int32_t value) {
    const float k = graph_.readers_of(node.input) == 2 ? 1 / std::sqrt(6.0F) : 1.0F / 6;
    for (const int32_t tensor : scaled_with_.at(value)) {
      for (float& scale : document[tensor].scales) scale *= k;
    }
    return apply(Code::kAdd, {value, number(3 * k, true)}, Grid{6 * k / 255, 0},
                 {clamp_of(Activation::kNone)});
  }

  /// Whether lowered() made it of a convolution's activation, so that nothing else reads those sums.
  bool is_hard_gate(const Node& node) const {
    return node.activation == Activation::kHardSigmoid && node.grid && node.grid->scale == 1.0F / 255 &&
           node.grid->zero == 0 && !node.residual && node.factors.empty() &&
           scaled_with_.contains(values_[node.input]) && graph_.nodes[node.input].holds_sums;
  }

  /// With a grid, the value has one too.
  int32_t activate(Activation activation, int32_t value, const MaybeGrid& grid) {
    switch (activation) {
      case Activation::kRelu: return apply(Code::kRelu, {value}, grid);
      case Activation::kRelu6: return apply(Code::kRelu6, {value}, grid);
      case Activation::kHardSwish: return apply(Code::kHardSwish, {value}, grid);
      case Activation::kGelu:
      case Activation::kGeluTanh:
        return apply(Code::kGelu, {value}, grid, {static_cast<int8_t>(activation == Activation::kGeluTanh)});
      case Activation::kSigmoid: return apply(Code::kLogistic, {value}, grid ? Grid{1.0F / 256, 0} : grid);
      case Activation::kHardSigmoid: {
        const int32_t raised = apply(Code::kAdd, {value, number(3, grid.has_value())},
                                     grid ? Grid{6.0F / 255, 0} : grid, {clamp_of(Activation::kRelu6)});
        return apply(Code::kMultiply, {raised, number(1.0F / 6, grid.has_value())}, grid);
      }
      case Activation::kSilu:
      case Activation::kSquaredRelu:
        value = as_floats(value);
        return apply(
            Code::kMultiply,
            {value, apply(activation == Activation::kSilu ? Code::kLogistic : Code::kRelu, {value})});
      case Activation::kTanh: return apply(Code::kTanh, {as_floats(value)});
      default: return value;
    }
  }

  /// A node's residual, activation, factors and grid.
  int32_t finish(const Node& node, int32_t value) {
    const MaybeGrid wanted = node.grid ? node.grid : next_grid();
    const bool coded = grid_at(value) && wanted && node.factors.empty() &&
                       (!node.residual || (grid_at(values_[*node.residual]) && is_clamp(node.activation)));
    const MaybeGrid grid = coded ? wanted : MaybeGrid();
    if (!coded) value = as_floats(value);
    const bool fuses = node.residual && is_clamp(node.activation);
    if (node.residual)
      value = apply(node.op == Op::kGate ? Code::kMultiply : Code::kAdd,
                    {value, coded ? values_[*node.residual] : as_floats(values_[*node.residual])}, grid,
                    {clamp_of(node.activation)});
    if (!fuses) value = activate(node.activation, value, grid);
    if (!node.factors.empty()) value = apply(Code::kMultiply, {value, floats(node.factors)});
    return brought_to(value, wanted);
  }

  int32_t divided_by_root(int32_t value, float factor, float epsilon) {
    const int32_t squares =
        apply(Code::kMultiply,
              {reduce(Code::kMean, apply(Code::kMultiply, {value, value}), {3}), floats({factor})});
    return apply(Code::kMultiply,
                 {value, apply(Code::kInverseRoot, {apply(Code::kAdd, {squares, floats({epsilon})})})});
  }

  int32_t normalize(const Node& node, int32_t value) {
    const int32_t centred = apply(Code::kSubtract, {value, reduce(Code::kMean, value, {3})});
    return apply(Code::kAdd,
                 {apply(Code::kMultiply, {divided_by_root(centred, 1, node.epsilon), floats(node.gain)}),
                  floats(node.bias)});
  }

  int32_t attend(const Node& node, int32_t value) {
    if (!node.bias.empty()) fail("this model's attention cannot be written as TensorFlow Lite; use --onnx");
    const int32_t tokens = document[value].shape[1];
    const int32_t queries = narrow(node.shape.height);
    const int32_t width = narrow(node.shape.channels);
    const int32_t heads = narrow(node.heads);
    const auto part = [&](int32_t number, int32_t rows, const Sizes& order) {
      return transpose(reshape(slice(value, {0, 0, 0, number * width}, {1, rows, 1, width}),
                               {1, rows, heads, width / heads}),
                       order);
    };
    const int32_t scaled =
        apply(Code::kMultiply, {part(0, queries, {0, 2, 1, 3}),
                                floats({std::sqrt(static_cast<float>(heads) / static_cast<float>(width))})});
    const int32_t scores = document.operation(Code::kBatchProduct, {scaled, part(1, tokens, {0, 2, 3, 1})},
                                              {{1, heads, queries, tokens}});
    const int32_t mixed = document.operation(
        Code::kBatchProduct, {apply(Code::kSoftmax, {scores}, {}, {1.0F}), part(2, tokens, {0, 2, 1, 3})},
        {{1, heads, queries, width / heads}});
    return reshape(transpose(mixed, {0, 2, 1, 3}), sizes_of(node.shape));
  }

  int32_t add_positions(const Node& node, int32_t value) {
    const Shape& in = graph_.shape_of(node.input);
    value = pad(reshape(value, {1, narrow(in.rows()), 1, narrow(in.channels)}),
                {0, 0, narrow(node.shape.rows() - in.rows()), 0, 0, 0, 0, 0});
    return apply(Code::kAdd,
                 {value, floats(node.weights.read(0, node.shape.rows()).to_floats(), sizes_of(node.shape))});
  }

  int32_t add(const Node& node) {
    if (node.op == Op::kPixels) return document.tensor(on_grid(sizes_of(node.shape), next_grid()));
    const int32_t value = values_[node.input];
    switch (node.op) {
      case Op::kConvolve: return convolve(node, value);
      case Op::kRound: return is_hard_gate(node) ? hard_gate(node, value) : finish(node, value);
      case Op::kGate: return finish(node, value);
      case Op::kMaxPool:
      case Op::kAveragePool: return pool_windows(node, value);
      case Op::kMean:
        return grid_at(value) && next_grid() ? reduce(Code::kMean, value, {1, 2}, next_grid())
                                             : reduce(Code::kMean, as_floats(value), {1, 2});
      case Op::kMax: return reduce(Code::kReduceMax, as_floats(value), {1, 2});
      case Op::kFirst: return slice(value, {0, 0, 0, 0}, sizes_of(node.shape));
      case Op::kNormalize: return normalize(node, value);
      case Op::kAttend: return attend(node, value);
      case Op::kPosition: return add_positions(node, value);
      case Op::kTanh: return apply(Code::kTanh, {value});
      case Op::kUnit: return divided_by_root(value, static_cast<float>(node.shape.channels), 1e-24F);
      default: fail("only models of pictures are written as TensorFlow Lite; use --onnx");
    }
  }

  const Graph& graph_;
  std::vector<int32_t> values_;  ///< By node.
  std::map<int32_t, Sizes>
      scaled_with_;  ///< By an int8 convolution's result: that, its weights and its bias.
};

}  // namespace

uint64_t export_tflite(const Config& config, const Graph& graph, AtomicFile& file) {
  const Graph steps = lowered(graph, ExportTarget::kTflite);
  TfliteExporter exporter(steps);
  return exporter.document.write(0, exporter.output, config.metadata(graph), file);
}

}  // namespace zubda::encoders
