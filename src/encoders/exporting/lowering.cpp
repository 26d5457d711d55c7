#include "encoders/exporting/lowering.h"

#include <cmath>

#include "encoders/graph/activations.h"

namespace zubda::encoders {
namespace {

Grid symmetric(const Grid& grid) {
  return {grid.scale * static_cast<float>(std::max(grid.zero, 255 - grid.zero)) / 127, 128};
}

/// TensorFlow Lite's sigmoid has a grid of its own.
Grid gate_grid(Activation activation, ExportTarget target) {
  return {target == ExportTarget::kTflite && activation == Activation::kSigmoid ? 1.0F / 256 : 1.0F / 255, 0};
}

/// Adds what follows a convolution's rounded sums.
size_t finish_sums(Graph& made, Node rest, ExportTarget target) {
  const std::optional<Gating> gating = gating_of(rest.activation);
  if (gating && rest.grid && !rest.residual) {
    const Activation gate = gating->gate;
    rest.residual = made.add(
        {.op = Op::kRound, .input = rest.input, .activation = gate, .grid = gate_grid(gate, target)});
    rest.op = Op::kGate;
    rest.activation = Activation::kNone;
  }
  return made.add(std::move(rest));
}

/// factors * x * gate(x), with x on one grid for the gate, and with the factors on another.
size_t add_twice(Graph& made, Node node, const Gating& gating, ExportTarget target) {
  Node product = {.op = Op::kGate,
                  .grid = std::exchange(node.grid, cpu::grid_over(-gating.reach, gating.reach))};
  const std::vector<float> factors = std::exchange(node.factors, {});
  node.activation = Activation::kNone;
  node.holds_sums = true;
  product.residual = made.add({.op = Op::kRound,
                               .input = made.add(node),
                               .activation = gating.gate,
                               .grid = gate_grid(gating.gate, target)});
  node.grid = node.sum_grid;
  std::ranges::transform(node.bias, factors, node.bias.begin(), std::multiplies());
  node.weights.read = [read = node.weights.read, factors](size_t first, size_t count) {
    WeightRows rows = read(first, count);
    for (size_t row = 0; row < count; ++row) rows.scales[row] *= factors[first + row];
    return rows;
  };
  product.input = made.add(std::move(node));
  return made.add(std::move(product));
}

}  // namespace

bool has_scaled_sums(const Graph& graph, const Node& node) {
  return !node.factors.empty() && !node.residual && gating_of(node.activation) && !graph.has(Op::kNormalize);
}

bool has_channels_last(const Graph& graph, size_t node) {
  const Node& own = graph.nodes[node];
  if (own.shape.kind != Shape::Kind::kPixels || own.op == Op::kNormalize) return true;
  const bool keeps_order =
      own.op == Op::kRound || (own.op == Op::kConvolve && own.window.is_plain() && own.groups == 1);
  return keeps_order && has_channels_last(graph, own.input);
}

Graph lowered(const Graph& graph, ExportTarget target) {
  return graph.rebuilt([&](Graph& made, Node node, size_t index) {
    if (target == ExportTarget::kTensorRt) {
      if (node.grid) node.grid = symmetric(*node.grid);
      return made.add(std::move(node));
    }
    const auto gates_codes = [&](const Node& other) {
      return other.op == Op::kGate && other.residual == index && graph.grid_of(other.input);
    };
    if ((node.activation == Activation::kSigmoid || node.activation == Activation::kHardSigmoid) &&
        std::ranges::any_of(graph.nodes, gates_codes))
      node.grid = gate_grid(node.activation, target);
    if (target == ExportTarget::kTflite && node.op == Op::kAveragePool && made.grid_of(node.input)) {
      const std::optional<Grid> grid = made.grid_of(node.input);
      return made.add({.op = Op::kRound, .input = made.add(std::move(node)), .grid = grid});
    }
    if (!node.is_integer_product() || !made.grid_of(node.input) || !node.sum_grid ||
        (target != ExportTarget::kTflite && has_channels_last(graph, index)))
      return made.add(std::move(node));
    if (is_clamp(node.activation) && !node.residual && node.factors.empty() &&
        (node.grid || index == graph.logits)) {
      node.grid = node.grid.value_or(*node.sum_grid);
      return made.add(std::move(node));
    }
    if (has_scaled_sums(graph, node))
      return add_twice(made, node, gating_of(node.activation).value_or(Gating{}), target);
    Node rest = {.op = Op::kRound,
                 .residual = std::exchange(node.residual, {}),
                 .activation = std::exchange(node.activation, Activation::kNone),
                 .factors = std::exchange(node.factors, {}),
                 .grid = std::exchange(node.grid, node.sum_grid)};
    node.holds_sums = true;
    rest.input = made.add(std::move(node));
    return finish_sums(made, std::move(rest), target);
  });
}

Graph as_exported(const Graph& graph, ExportTarget target) {
  Graph made = lowered(graph, target);
  for (Node& node : made.nodes) {
    if (!node.is_integer_product() || made.grid_of(node.input) || rounds_rows(node, target)) continue;
    node.weights = {node.weights.rows, node.weights.columns, kFloatBits,
                    [codes = node.weights.read](size_t first, size_t count) {
                      return WeightRows{codes(first, count).to_floats()};
                    }};
  }
  return made;
}

IntegerLayer::IntegerLayer(const Node& layer, const Grid& input) : weights(layer.weights.read_all()) {
  const size_t columns = layer.weights.columns;
  for (size_t row = 0; row < layer.weights.rows; ++row) {
    // A bias must fit 32 bits. Only a row whose weights are next to nothing gets a coarser scale for that.
    const float scale =
        std::max({weights.scales[row], std::abs(layer.bias[row]) / input.scale * 0x1p-28F, 1e-12F});
    for (int8_t& code : std::span(weights.codes).subspan(row * columns, columns))
      code = static_cast<int8_t>(static_cast<float>(code) * (weights.scales[row] / scale));
    weights.scales[row] = scale;
    bias.push_back(
        static_cast<int32_t>(std::lround(layer.bias[row] / units.emplace_back(scale * input.scale))));
  }
}

}  // namespace zubda::encoders
