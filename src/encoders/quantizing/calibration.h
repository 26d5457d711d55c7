#pragma once

#include "encoders/quantizing/statistics.h"
#include "encoders/running/scores.h"

namespace zubda::encoders {

/// Compares graphs with the original on some items.
class Judge {
 public:
  /// The items must outlive it. `labels` has one for each, or none.
  Judge(const Model& original, std::span<const Item> items, std::vector<size_t> labels,
        const Machine& machine);

  Scores score(const Graph& graph) const { return score_outputs(outputs_of(graph)); }
  Scores score_original() const { return score_outputs(expected_); }

 private:
  std::vector<float> outputs_of(const Graph& graph) const;
  Scores score_outputs(std::span<const float> outputs) const;

  Judged judged_;
  Shape shape_;  ///< Of the outputs.
  std::span<const Item> items_;
  std::vector<size_t> labels_;
  Machine machine_;
  std::vector<float> expected_;
};

/// Two graphs with the same nodes.
struct Calibrated {
  Graph floats;  ///< Computes what the original does, but is smoothed as the other is.
  Graph rounded;
  std::string choices;  ///< In words.
};

/// The static rung. Of the ways to smooth and to choose ranges, takes those nearest the original on `items`.
Calibrated calibrate(const Model& original, std::span<const Item> items, int bits, const Machine& machine);

/// The rounded graph, but with these nodes as they were, and their inputs unrounded where that is possible.
Graph with_float_layers(const Calibrated& calibrated, std::span<const size_t> nodes);
/// The layers with integer weights, first those whose return to float gains most.
std::vector<size_t> by_sensitivity(const Calibrated& calibrated, const Judge& judge);

}  // namespace zubda::encoders
