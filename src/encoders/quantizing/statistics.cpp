#include "encoders/quantizing/statistics.h"

#include <algorithm>
#include <numeric>

namespace zubda::encoders {
namespace {

struct ChannelSums {
  explicit ChannelSums(const Shape& shape)
      : places(shape.kind == Shape::Kind::kPixels ? shape.rows() : 1),
        ranges(shape.channels),
        squares(shape.channels),
        sums(places * shape.channels) {}

  void add(const cpu::EncoderRows& values, size_t count) {
    const size_t width = ranges.size();
    for (size_t row = 0; row < count; ++row) {
      const float* from = floats_at(values, row);
      double* place = &sums[row % places * width];
      for (size_t i = 0; i < width; ++i) {
        ranges[i].include(from[i]);
        squares[i] += static_cast<double>(from[i]) * from[i];
        place[i] += from[i];
      }
    }
    rows += static_cast<double>(count);
  }

  ChannelStatistics result() const {
    ChannelStatistics made = {ranges, {}, {}};
    for (const double sum : squares) made.mean_squares.push_back(static_cast<float>(sum / rows));
    for (const double sum : sums)
      made.means.push_back(static_cast<float>(sum * static_cast<double>(places) / rows));
    return made;
  }

  size_t places;
  double rows = 0;
  std::vector<Range> ranges;
  std::vector<double> squares;
  std::vector<double> sums;
};

}  // namespace

bool holds_codes(const Graph& graph, size_t node) {
  if (!graph.nodes[node].can_round() || node == graph.features) return false;
  const bool normalizes = graph.has(Op::kNormalize);
  return (!normalizes && graph.shape_of(node).kind == Shape::Kind::kPixels) ||
         std::ranges::any_of(graph.nodes, [&](const Node& reader) {
           return reads_codes(reader, normalizes) && graph.source_of(reader.input) == node;
         });
}

void ChannelStatistics::scale(std::span<const float> factors) {
  for (size_t i = 0; i < factors.size(); ++i) {
    ranges[i] = {ranges[i].low * factors[i], ranges[i].high * factors[i]};
    mean_squares[i] *= factors[i] * factors[i];
  }
  for (size_t at = 0; at < means.size(); ++at) means[at] *= factors[at % factors.size()];
}

Statistics::Statistics(const Graph& graph, std::span<const Item> items, const Machine& machine) {
  std::map<size_t, ChannelSums> totals;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (node.op == Op::kConvolve) totals.try_emplace(node.input, graph.shape_of(node.input));
    if (holds_codes(graph, index)) totals.try_emplace(index, node.shape);
  }
  machine.runner_for(graph).run(items, graph.nodes.size() - 1,
                                [&](size_t index, const cpu::EncoderRows& values, size_t rows) {
                                  if (const auto total = totals.find(index); total != totals.end())
                                    total->second.add(values, rows);
                                });
  for (const auto& [index, total] : totals) channels[index] = total.result();
}

void Histogram::add(std::span<const float> values) {
  const float per_unit = kBins / std::max(range_.high - range_.low, 1e-30F);
  for (const float value : values) {
    const float place = (value - range_.low) * per_unit;
    counts_[static_cast<size_t>(place > 0 ? std::min(place, kBins - 1.0F) : 0)] += value != 0 ? 1 : 0;
  }
}

double Histogram::squared_error(Range kept) const {
  const double step = (kept.high - kept.low) / 255;
  double error = 0;
  for (size_t bin = 0; bin < kBins; ++bin) {
    const float centre = (edge(bin) + edge(bin + 1)) / 2;
    const double cut = centre - std::clamp(centre, kept.low, kept.high);
    error += static_cast<double>(counts_[bin]) * (cut * cut + step * step / 12);
  }
  return error;
}

Range Histogram::central() const {
  const uint64_t tail = std::accumulate(counts_.begin(), counts_.end(), uint64_t{0}) / 10000;
  size_t first = 0;
  size_t end = kBins;
  for (uint64_t dropped = 0; first + 1 < end && (dropped += counts_[first]) <= tail;) ++first;
  for (uint64_t dropped = 0; first + 1 < end && (dropped += counts_[end - 1]) <= tail;) --end;
  return {std::min(0.0F, edge(first)), std::max(0.0F, edge(end))};
}

Range Histogram::least_error() const {
  constexpr int kTrials = 64;
  Range best = range_;
  double least = squared_error(best);
  for (float Range::*end : {&Range::high, &Range::low, &Range::high}) {
    for (int trial = 1; trial <= kTrials; ++trial) {
      Range tried = best;
      tried.*end = range_.*end * static_cast<float>(trial) / kTrials;
      if (const double error = squared_error(tried); error < least)
        std::tie(best, least) = std::pair(tried, error);
    }
  }
  return best;
}

Grid Histogram::grid(RangeRule rule) const {
  const Range kept = rule == RangeRule::kMinMax       ? range_
                     : rule == RangeRule::kPercentile ? central()
                                                      : least_error();
  return cpu::grid_over(kept.low, kept.high);
}

}  // namespace zubda::encoders
