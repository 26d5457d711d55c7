#pragma once

#include "encoders/graph/graph.h"
#include "quantize/training/adam.h"
#include "quantize/training/dense.h"
#include "quantize/work_cache.h"

namespace zubda::encoders {

/// Rounding as training sees it (LSQ, Esser et al., 2020): the gradient passes straight through where a value
/// is in range, and the scale learns from how far values were moved.
struct FakeRounding {
  FakeRounding(float value, float inverse_scale, const Levels& levels)
      : level(levels.nearest(value * inverse_scale)),
        slope(std::abs(level - value * inverse_scale) <= 0.5F ? 1 : 0),
        scale_slope(level - slope * value * inverse_scale) {}

  float level;  ///< Times the scale, the result.
  float slope;
  float scale_slope;
};

/// Values under training, with their gradients.
struct Parameters {
  explicit Parameters(std::vector<float> start)
      : values(std::move(start)), gradients(values.size()), moments(values.size()) {}

  /// Moves a run of them against their gradients, by about `size` each, and zeroes the gradients.
  void step(size_t first, size_t count, float size, const AdamClock& clock);

  std::vector<float> values;
  std::vector<float> gradients;
  std::vector<Moments> moments;
};

struct Rates {
  float weights;  ///< In steps between the levels of 4 bits.
  float scales;   ///< As a share of the scale.
  float bias;     ///< As a share of the layer's typical output.
};

/// What is learnt of one node: a convolution's weights, scales and bias, and the scale of any grid.
struct TrainedLayer {
  /// `floats` has the weights that `rounded` was made from. Weights that are not rounded are trained plainly.
  TrainedLayer(const Node& floats, const Node& rounded, size_t channels);

  /// [rows][columns]
  View view(std::vector<float>& matrix) const { return {matrix.data(), rows, columns, columns}; }
  /// Turns the gradient at the rounded weights into those at the latent ones and the scales.
  void reverse_rounding(ThreadPool& pool);
  void step(const Rates& rates, const AdamClock& clock, ThreadPool& pool);
  void write_to(Node& node) const;
  void save(Record& record) const;
  void restore(Record& record, ThreadPool& pool);
  /// Brings `rounded_weights` up to date.
  void round(ThreadPool& pool);

  size_t rows;
  size_t columns;
  Rounding rounding;
  Parameters latent;
  Parameters scales;
  Parameters bias;
  Parameters grid_scale;
  std::vector<float> rounded_weights;
  float typical_output = 0;  ///< In the latest batch.
};

}  // namespace zubda::encoders
