#include "encoders/quantizing/calibration.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/float16.h"
#include "base/percentile.h"
#include "base/portable_math.h"
#include "base/progress.h"
#include "encoders/quantizing/weight_rounding.h"

namespace zubda::encoders {
namespace {

/// Every convolution then reads a node that can hold codes.
Graph with_rounding_nodes(const Graph& graph) {
  Graph made;
  std::vector<size_t> moved(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node node = graph.nodes[index];
    const bool needs_one =
        node.op == Op::kConvolve && graph.nodes[graph.source_of(node.input)].op != Op::kConvolve;
    node.input = needs_one ? made.add({.op = Op::kRound, .input = moved[node.input]}) : moved[node.input];
    if (node.residual) node.residual = moved[*node.residual];
    moved[index] = made.add(std::move(node));
  }
  made.features = moved[graph.features];
  if (graph.logits) made.logits = moved[*graph.logits];
  return made;
}

/// SmoothQuant (Xiao et al., 2023): shrinks the large channels of a linear layer's input, and enlarges their
/// weights to match. `strength` is the share of the unevenness that the weights take on.
void smooth(Graph& graph, size_t layer, ChannelStatistics& input, double strength) {
  Weights& weights = graph.nodes[layer].weights;
  const size_t width = weights.columns;
  std::vector<double> inputs;
  for (const Range& range : input.ranges) inputs.push_back(std::max(-range.low, range.high));
  std::vector<double> columns(width);
  const std::vector<float> values = weights.read_all().values;
  for (size_t at = 0; at < values.size(); ++at)
    columns[at % width] = std::max<double>(columns[at % width], std::abs(values[at]));
  // A channel that was quiet on these few items is not blown up.
  for (std::vector<double>* peaks : {&inputs, &columns}) {
    const double usual = std::max(median(*peaks), 1e-3 * std::ranges::max(*peaks)) + 1e-20;
    for (double& peak : *peaks) peak = std::max(peak / usual, 0.5);
  }
  std::vector<float>& factors = graph.nodes[graph.nodes[layer].input].factors;
  for (size_t i = 0; i < width; ++i) {
    const float factor =
        factors.emplace_back(portable::pow(columns[i], 1 - strength) / portable::pow(inputs[i], strength));
    input.ranges[i] = {input.ranges[i].low * factor, input.ranges[i].high * factor};
    input.means[i] *= factor;
    input.mean_squares[i] *= factor * factor;
  }
  weights.read = [read = weights.read, factors](size_t first, size_t count) {
    WeightRows rows = read(first, count);
    for (size_t row = 0; row < rows.values.size(); row += factors.size()) {
      for (size_t i = 0; i < factors.size(); ++i) rows.values[row + i] /= factors[i];
    }
    return rows;
  };
}

/// One strength of smoothing, with the weights rounded.
class Trial {
 public:
  Trial(const Graph& graph, Statistics statistics, double strength, int bits, std::span<const Item> items,
        const Machine& machine)
      : floats_(graph), strength_(strength) {
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      if (node.op != Op::kConvolve) continue;
      if (strength != 0 && node.shape.kind != Shape::Kind::kPixels)
        smooth(floats_, index, statistics.channels.at(node.input), strength);
      Range whole;
      for (const Range& range : statistics.channels.at(graph.source_of(node.input)).ranges)
        whole = {std::min(whole.low, range.low), std::max(whole.high, range.high)};
      histograms_.try_emplace(graph.source_of(node.input), whole);
    }
    machine.runner_for(floats_).run(
        items, graph.nodes.size() - 1, [&](size_t index, const cpu::EncoderRows& values, size_t rows) {
          if (const auto found = histograms_.find(index); found != histograms_.end())
            found->second.add({floats_at(values, 0), rows * values.stride});
        });
    rounded_ = floats_;
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      Node& node = rounded_.nodes[index];
      if (node.op == Op::kConvolve) {
        round_convolution(node, graph.shape_of(node.input), statistics.channels.at(node.input),
                          graph.bits_for(index, bits), machine.pool);
      } else if (node.weights.rows != 0) {
        node.weights = node.weights.rounded(graph.bits_for(index, bits));
      }
    }
    for (const auto& [index, range] : statistics.sums)
      rounded_.nodes[index].sum_grid = cpu::grid_over(range.low, range.high);
  }

  Calibrated with(RangeRule rule) const {
    Calibrated made = {floats_, rounded_,
                       fmt::format("{} ranges", kRangeRuleNames[static_cast<size_t>(rule)])};
    if (strength_ != 0) made.choices += fmt::format(", smoothing {}", strength_);
    for (const auto& [index, histogram] : histograms_) made.rounded.nodes[index].grid = histogram.grid(rule);
    return made;
  }

 private:
  Graph floats_;
  Graph rounded_;
  double strength_;
  std::map<size_t, Histogram> histograms_;
};

}  // namespace

Judge::Judge(const Model& original, std::span<const Item> items, std::vector<size_t> labels,
             const Machine& machine)
    : judged_(original.judged()),
      items_(items),
      labels_(std::move(labels)),
      machine_(machine),
      expected_(outputs_of(original.graph)) {}

std::vector<float> Judge::outputs_of(const Graph& graph) const {
  std::vector<float> outputs = machine_.runner_for(graph).run(items_, graph.nodes.size() - 1);
  if (!all_finite(outputs)) fail("the model's results are not finite; its weights may be damaged");
  return outputs;
}

Scores Judge::score_outputs(std::span<const float> outputs) const {
  Scores scores(judged_);
  for (size_t item = 0; item < items_.size(); ++item) {
    const size_t width = outputs.size() / items_.size();
    scores.add(outputs.subspan(item * width, width), std::span(expected_).subspan(item * width, width),
               labels_.empty() ? std::nullopt : std::optional(labels_[item]));
  }
  return scores;
}

Calibrated calibrate(const Model& original, std::span<const Item> items, int bits, const Machine& machine) {
  const Graph graph = with_rounding_nodes(original.graph);
  const bool attends = std::ranges::count(graph.nodes, Op::kAttend, &Node::op) != 0;
  const std::vector<double> strengths = attends ? std::vector{0.0, 0.5, 0.75} : std::vector{0.0};
  Progress progress("Calibrating", 1 + strengths.size() * kRangeRuleNames.size(), Progress::Unit::kItems);
  const Judge judge(original, items, {}, machine);
  const Statistics statistics(graph, items, machine);
  progress.advance(1);
  Calibrated best;
  double nearest = HUGE_VAL;
  for (const double strength : strengths) {
    const Trial trial(graph, statistics, strength, bits, items, machine);
    for (const RangeRule rule : {RangeRule::kMinMax, RangeRule::kPercentile, RangeRule::kLeastError}) {
      Calibrated tried = trial.with(rule);
      if (const double distance = judge.score(tried.rounded).distance(); distance < nearest) {
        nearest = distance;
        best = std::move(tried);
      }
      progress.advance(1);
    }
  }
  return best;
}

Graph with_float_layers(const Calibrated& calibrated, std::span<const size_t> nodes) {
  Graph graph = calibrated.rounded;
  for (const size_t index : nodes) {
    graph.nodes[index].weights = calibrated.floats.nodes[index].weights;
    graph.nodes[index].bias = calibrated.floats.nodes[index].bias;
    graph.nodes[index].sum_grid.reset();
  }
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const auto needs_it = [&](const Node& node) {
      return node.is_integer_product() && graph.source_of(node.input) == index;
    };
    if (std::ranges::none_of(graph.nodes, needs_it)) graph.nodes[index].grid.reset();
  }
  return graph;
}

std::vector<size_t> by_sensitivity(const Calibrated& calibrated, const Judge& judge) {
  const std::vector<Node>& nodes = calibrated.rounded.nodes;
  std::vector<size_t> layers;
  std::vector<double> distances(nodes.size());
  Progress progress("Ranking layers", std::ranges::count_if(nodes, &Node::is_integer_product),
                    Progress::Unit::kItems);
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (!nodes[index].is_integer_product()) continue;
    distances[layers.emplace_back(index)] =
        judge.score(with_float_layers(calibrated, {&index, 1})).distance();
    progress.advance(1);
  }
  std::ranges::stable_sort(layers, {}, [&](size_t index) { return distances[index]; });
  return layers;
}

}  // namespace zubda::encoders
