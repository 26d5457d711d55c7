#pragma once

#include "quantize/site_statistics.h"

namespace zubda {

/// What calibration has found. The bulky parts stay in the cache.
class Statistics {
 public:
  /// Takes them from the cache if it has them. `model` may have rounded weights: gradients use the
  /// inventory's.
  Statistics(LayeredModel& model, const Inventory& inventory, const Algebra& algebra,
             std::span<const Tokens> sequences, const WorkCache& model_cache);

  const std::vector<Sensitivity>& sensitivities() const { return sensitivities_; }
  std::span<const float> input_scales(size_t site) const { return input_scales_[site]; }
  ErrorFeedback feedback(size_t site) const;
  /// F, [hidden][hidden]: an error d in a layer's output h adds about d F d^T / |h|^2 to the KL divergence.
  Dense output_metric(size_t layer) const;
  const WorkCache& cache() const { return cache_; }

 private:
  friend class Calibration;

  WorkCache cache_;
  std::vector<Sensitivity> sensitivities_;        ///< By matrix.
  std::vector<std::vector<float>> input_scales_;  ///< By site.
};

}  // namespace zubda
