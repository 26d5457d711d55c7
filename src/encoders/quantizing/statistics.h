#pragma once

#include "encoders/running/runner.h"

namespace zubda::encoders {

/// What the ladder's parts run on.
struct Machine {
  Runner runner_for(const Graph& graph) const {
    return {graph, kernels, pool, Runner::usual_batch(graph), held_bytes};
  }

  const cpu::KernelTable& kernels;
  ThreadPool& pool;
  uint64_t held_bytes = UINT64_MAX;  ///< Of a runner's weights.
};

struct Range {
  void include(float value) {
    low = value < low ? value : low;
    high = value > high ? value : high;
  }

  float low = 0;
  float high = 0;
};

/// Beside norms, a depthwise convolution reads the residual stream, whose outliers 8 bits cannot hold.
inline bool reads_codes(const Node& node, bool beside_norms) {
  return node.op == Op::kConvolve && !(beside_norms && node.is_depthwise());
}
/// Whether the static rung gives the node a grid. Without norms, all maps have one.
bool holds_codes(const Graph& graph, size_t node);

/// Of a node that holds codes, or that a convolution reads.
struct ChannelStatistics {
  void scale(std::span<const float> factors);

  std::vector<Range> ranges;
  std::vector<float> mean_squares;
  std::vector<float> means;  ///< [pixel][channel], or for tokens just [channel].
};

struct Statistics {
  /// Runs a float graph.
  Statistics(const Graph& graph, std::span<const Item> items, const Machine& machine);

  std::map<size_t, ChannelStatistics> channels;
};

enum class RangeRule { kMinMax, kPercentile, kLeastError };
constexpr std::array<std::string_view, 3> kRangeRuleNames = {"min-max", "percentile", "least-error"};

class Histogram {
 public:
  explicit Histogram(Range range) : range_(range) {}

  /// Zeros are left out, since every grid holds them exactly.
  void add(std::span<const float> values);
  Grid grid(RangeRule rule) const;

 private:
  static constexpr size_t kBins = 4096;

  float edge(size_t bin) const {
    return range_.low + (range_.high - range_.low) * static_cast<float>(bin) / kBins;
  }
  double squared_error(Range kept) const;
  Range central() const;
  Range least_error() const;

  Range range_;
  std::vector<uint64_t> counts_ = std::vector<uint64_t>(kBins);
};

}  // namespace zubda::encoders
