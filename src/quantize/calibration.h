#pragma once

#include "quantize/site_statistics.h"

namespace zubda {

/// What errors in a layer's outputs add to the KL divergence.
struct OutputMetric {
  Dense hidden;  ///< F: an error d in the hidden state h adds about d F d^T / |h|^2.
  /// For what it shares with later layers, by link: the cost of a squared error in each column.
  std::map<size_t, std::vector<float>> shared;
};

/// What calibration has found. The bulky parts stay in the cache.
class Statistics {
 public:
  /// Takes them from the cache if it has them, and goes on from the layer at which an earlier run stopped. A
  /// layer whose sums exceed `sum_bytes` takes several passes, with the same result.
  Statistics(LayeredModel& model, const Inventory& inventory, const Algebra& algebra,
             std::span<const Tokens> sequences, const WorkCache& model_cache, uint64_t sum_bytes);

  const std::vector<Sensitivity>& sensitivities() const { return sensitivities_; }
  std::span<const float> input_scales(size_t site) const { return input_scales_[site]; }
  ErrorFeedback feedback(size_t site) const;
  OutputMetric output_metric(size_t layer) const;
  const WorkCache& cache() const { return cache_; }

 private:
  friend class Calibration;

  /// False unless the cache has all of these layers. The head counts as one more.
  bool load(const Inventory& inventory, size_t first_layer, size_t end_layer);

  WorkCache cache_;
  std::vector<Sensitivity> sensitivities_;        ///< By matrix.
  std::vector<std::vector<float>> input_scales_;  ///< By site.
};

}  // namespace zubda
