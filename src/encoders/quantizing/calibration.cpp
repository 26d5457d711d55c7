#include "encoders/quantizing/calibration.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/float16.h"
#include "base/progress.h"
#include "encoders/exporting/lowering.h"
#include "encoders/graph/activations.h"
#include "encoders/quantizing/smoothing.h"
#include "encoders/quantizing/weight_rounding.h"

namespace zubda::encoders {
namespace {

/// Every convolution that reads codes then reads a node that can hold them. Beside norms, a node that others
/// read too is left unrounded for them.
Graph with_rounding_nodes(const Graph& graph) {
  const bool normalizes = graph.has(Op::kNormalize);
  return graph.rebuilt([&](Graph& made, Node node, size_t index) {
    const size_t source = graph.source_of(graph.nodes[index].input);
    if (reads_codes(node, normalizes) && (!graph.nodes[source].can_round() || source == graph.features ||
                                          (normalizes && graph.readers_of(source) > 1)))
      node.input = made.add({.op = Op::kRound, .input = node.input});
    return made.add(std::move(node));
  });
}

/// The sums beyond which an activation's result stays within half a step of an end of its range.
Range sums_for(Activation activation, Range results) {
  if (is_clamp(activation)) return results;
  constexpr double kFar = 16;
  constexpr double kStep = 0.125;
  const double slack = (results.high - results.low) / 510;
  const auto is_at = [&](double sum, double end) {
    return std::abs(std::min<double>(activation_at(activation, sum), results.high) - end) <= slack;
  };
  double low = -kFar;
  while (low < 0 && is_at(low + kStep, activation_at(activation, -kFar))) low += kStep;
  double high = std::max<double>(kFar, results.high);
  while (high > kStep && high <= kFar && is_at(high - kStep, results.high)) high -= kStep;
  return {static_cast<float>(low), static_cast<float>(high)};
}

/// One strength of smoothing, with the weights rounded.
class Trial {
 public:
  Trial(const Graph& graph, Statistics statistics, double strength, int bits, std::span<const Item> items,
        const Machine& machine)
      : floats_(graph), strength_(strength) {
    if (strength != 0) smooth(floats_, statistics, strength);
    for (const auto& [index, channels] : statistics.channels) {
      if (!holds_codes(graph, index)) continue;
      Range whole;
      for (const Range& range : channels.ranges)
        whole = {std::min(whole.low, range.low), std::max(whole.high, range.high)};
      histograms_.try_emplace(index, whole);
    }
    std::vector<cpu::EncoderRows> latest(graph.nodes.size());
    machine.runner_for(floats_).run(
        items, graph.nodes.size() - 1, [&](size_t index, const cpu::EncoderRows& values, size_t rows) {
          latest[index] = values;
          if (const auto found = histograms_.find(index); found != histograms_.end())
            found->second.add({floats_at(values, 0), rows * values.stride});
          watch_sums(index, latest, rows);
        });
    rounded_ = floats_;
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      Node& node = rounded_.nodes[index];
      if (node.op == Op::kConvolve) {
        round_convolution(node, graph.shape_of(node.input), statistics.channels.at(node.input),
                          graph.rounding_for(index, bits), machine.pool);
      } else if (node.weights.rows != 0) {
        node.weights = node.weights.rounded(graph.rounding_for(index, bits));
      }
    }
  }

  Calibrated with(RangeRule rule) const {
    Calibrated made = {floats_, rounded_,
                       fmt::format("{} ranges", kRangeRuleNames[static_cast<size_t>(rule)])};
    if (strength_ != 0) made.choices += fmt::format(", smoothing {}", strength_);
    for (const auto& [index, histogram] : histograms_) made.rounded.nodes[index].grid = histogram.grid(rule);
    for (auto [index, range] : results_) {
      Node& node = made.rounded.nodes[index];
      if (const std::optional<Grid>& grid = node.grid; grid && !node.residual && node.factors.empty())
        range = {grid->scale * static_cast<float>(-grid->zero),
                 grid->scale * static_cast<float>(255 - grid->zero)};
      const Range sums = has_scaled_sums(floats_, node) ? range : sums_for(node.activation, range);
      node.sum_grid = cpu::grid_over(sums.low, sums.high);
    }
    return made;
  }

 private:
  /// Where ReLU gave 0 the true sum is not seen, but any sum below it gives 0 too.
  void watch_sums(size_t index, std::span<const cpu::EncoderRows> latest, size_t rows) {
    const Node& node = floats_.nodes[index];
    if (node.op != Op::kConvolve || (node.residual && !is_clamp(node.activation))) return;
    Range range = results_[index];
    const float reach =
        has_scaled_sums(floats_, node) ? gating_of(node.activation).value_or(Gating{}).reach : 0;
    for (size_t row = 0; row < rows; ++row) {
      const float* values = floats_at(latest[index], row);
      const float* added = node.residual ? floats_at(latest[*node.residual], row) : nullptr;
      // Above 0, the sum is at most 0.375 more than the result.
      for (size_t i = 0; reach != 0 && i < node.shape.channels; ++i)
        range.include(values[i] < 0 ? -reach * node.factors[i] : values[i] + 0.375F * node.factors[i]);
      for (size_t i = 0; reach == 0 && i < node.shape.channels; ++i)
        range.include((node.factors.empty() ? values[i] : values[i] / node.factors[i]) -
                      (added != nullptr ? added[i] : 0));
    }
    results_[index] = range;
  }

  Graph floats_;
  Graph rounded_;
  double strength_;
  std::map<size_t, Histogram> histograms_;
  std::map<size_t, Range> results_;  ///< Of convolutions, without their factors and residuals.
};

}  // namespace

Judge::Judge(const Model& original, std::span<const Item> items, std::vector<size_t> labels,
             const Machine& machine)
    : judged_(original.judged()),
      shape_(original.graph.nodes.back().shape),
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
  Scores scores(judged_, shape_.channels);
  for (size_t item = 0, first = 0; item < items_.size(); ++item) {
    const size_t width = shape_.channels * items_[item].rows_in(shape_);
    scores.add(outputs.subspan(first, width), std::span(expected_).subspan(first, width),
               labels_.empty() ? std::nullopt : std::optional(labels_[item]));
    first += width;
  }
  return scores;
}

Calibrated calibrate(const Model& original, std::span<const Item> items, int bits, const Machine& machine) {
  const Graph graph = with_rounding_nodes(original.graph);
  const std::vector<double> strengths =
      graph.has(Op::kNormalize) ? std::vector{0.0, 0.5, 0.75} : std::vector{0.0, 0.5};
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
  for (const size_t layer : nodes) {
    for (const size_t index : {graph.source_of(graph.nodes[layer].input), layer}) {
      const auto needs_it = [&](const Node& node) {
        return node.is_integer_product() && graph.source_of(node.input) == index;
      };
      if (std::ranges::none_of(graph.nodes, needs_it)) graph.nodes[index].grid.reset();
    }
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
