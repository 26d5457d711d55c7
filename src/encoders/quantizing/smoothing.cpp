#include "encoders/quantizing/smoothing.h"

#include <cmath>
#include <numeric>

#include "base/percentile.h"
#include "base/portable_math.h"
#include "encoders/graph/activations.h"

namespace zubda::encoders {
namespace {

/// Nodes whose channels can only be scaled alike, and the convolutions that read them.
struct Stream {
  std::vector<size_t> nodes;
  std::vector<size_t> readers;
  bool is_fixed = false;
};

/// A MobileNet's first layer has channels 30 times apart in size, which a depthwise layer brings together
/// again. Its activation does not pass a scale on, so it gets factors. An export computes it twice for that,
/// which is cheap only here.
bool is_gated_stem(const Graph& graph, const Node& node) {
  return node.op == Op::kConvolve && graph.shape_of(node.input).stride < cpu::kChannelMultiple &&
         gating_of(node.activation);
}

std::vector<float> factors_for(const Graph& graph, const Statistics& statistics, const Stream& stream,
                               double strength) {
  const size_t width = graph.shape_of(stream.nodes[0]).channels;
  std::vector<double> inputs(width);
  for (const size_t node : stream.nodes) {
    const auto found = statistics.channels.find(node);
    const float reach = is_gated_stem(graph, graph.nodes[node])
                            ? gating_of(graph.nodes[node].activation).value_or(Gating{}).reach
                            : 0;
    for (size_t i = 0; found != statistics.channels.end() && i < width; ++i) {
      const Range range = found->second.ranges[i];
      inputs[i] = std::max<double>({inputs[i], -range.low, range.high, range.low < 0 ? reach : 0});
    }
  }
  std::vector<double> columns(width);
  for (const size_t reader : stream.readers) {
    const Node& node = graph.nodes[reader];
    if (node.is_depthwise()) {
      strength = 1;  // Each of its channels has its own scale.
      continue;
    }
    const std::vector<float> values = node.weights.read_all().values;
    const size_t own = width / node.groups;
    for (size_t at = 0; at < values.size(); at += own) {
      double* peaks = &columns[node.channel_of(at / node.weights.columns, 0)];
      for (size_t i = 0; i < own; ++i) peaks[i] = std::max<double>(peaks[i], std::abs(values[at + i]));
    }
  }
  // A channel that was quiet on these few items is not blown up. Maps give more samples than tokens.
  const double least = graph.has(Op::kNormalize) ? 0.5 : 0.2;
  for (std::vector<double>* peaks : {&inputs, &columns}) {
    const double usual = std::max(median(*peaks), 1e-3 * std::ranges::max(*peaks)) + 1e-20;
    for (double& peak : *peaks) peak = std::max(peak / usual, least);
  }
  std::vector<float> factors(width);
  for (size_t i = 0; i < width; ++i)
    factors[i] =
        static_cast<float>(portable::pow(columns[i], 1 - strength) / portable::pow(inputs[i], strength));
  return factors;
}

void undo_in_readers(Graph& graph, Statistics& statistics, const Stream& stream,
                     const std::vector<float>& factors) {
  for (const size_t node : stream.nodes) {
    if (statistics.channels.contains(node)) statistics.channels.at(node).scale(factors);
  }
  for (const size_t reader : stream.readers) {
    Node& node = graph.nodes[reader];
    node.weights =
        node.weights.changed([factors, own = factors.size() / node.groups,
                              outs = node.weights.rows / node.groups](size_t row, std::span<float> values) {
          for (size_t at = 0; at < values.size(); at += own) {
            for (size_t i = 0; i < own; ++i) values[at + i] /= factors[row / outs * own + i];
          }
        });
  }
}

std::map<size_t, Stream> streams_of(const Graph& graph) {
  std::vector<size_t> joined(graph.nodes.size());
  std::iota(joined.begin(), joined.end(), 0);
  const auto root = [&](size_t node) {
    while (joined[node] != node) node = joined[node];
    return node;
  };
  for (size_t index = 1; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (node.op != Op::kConvolve) joined[root(index)] = root(node.input);
    if (node.residual && node.op != Op::kGate) joined[root(index)] = root(*node.residual);
  }
  std::map<size_t, Stream> streams;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    Stream& own = streams[root(index)];
    own.nodes.push_back(index);
    const bool pools =
        node.op == Op::kMaxPool || node.op == Op::kAveragePool || node.op == Op::kMean || node.op == Op::kMax;
    own.is_fixed |= index == graph.features || index == graph.logits || !(pools || node.can_round()) ||
                    (node.activation != Activation::kNone && node.activation != Activation::kRelu &&
                     !is_gated_stem(graph, node));
    if (node.op == Op::kGate) streams[root(node.residual.value_or(0))].is_fixed = true;
    if (node.op == Op::kConvolve) streams[root(node.input)].readers.push_back(index);
  }
  return streams;
}

/// Cross-layer equalization (Nagel et al., 2019). ReLU, pooling and sums pass a channel's scale on, so the
/// factors go into the weights on both sides, and cost no runtime anything.
void equalize(Graph& graph, Statistics& statistics, double strength) {
  for (const auto& [root, stream] : streams_of(graph)) {
    if (stream.is_fixed || stream.readers.empty()) continue;
    const std::vector<float> factors = factors_for(graph, statistics, stream, strength);
    undo_in_readers(graph, statistics, stream, factors);
    for (const size_t index : stream.nodes) {
      Node& node = graph.nodes[index];
      if (is_gated_stem(graph, node)) node.factors = factors;
      if (node.op != Op::kConvolve || !node.factors.empty()) continue;
      node.weights = node.weights.scaled(factors);
      for (size_t i = 0; i < factors.size(); ++i) node.bias[i] *= factors[i];
    }
  }
}

}  // namespace

void smooth(Graph& graph, Statistics& statistics, double strength) {
  if (!graph.has(Op::kNormalize)) return equalize(graph, statistics, strength);
  // SmoothQuant (Xiao et al., 2023).
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    Node& input = graph.nodes[node.input];
    if (node.op != Op::kConvolve || !node.window.is_plain() || node.groups != 1 || !input.can_round() ||
        input.shape.stride % cpu::kChannelMultiple != 0 || graph.readers_of(node.input) != 1)
      continue;
    const Stream stream = {{node.input}, {index}};
    input.factors = factors_for(graph, statistics, stream, strength);
    undo_in_readers(graph, statistics, stream, input.factors);
  }
}

}  // namespace zubda::encoders
