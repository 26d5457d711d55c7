#pragma once

#include <cstddef>
#include <vector>

#include "base/json_field.h"

namespace zubda {

/// Rotary position embedding: the angle of each pair of a head at each position.
class Rope {
 public:
  Rope() = default;
  /// Reads either spelling (`rope_theta` with `rope_scaling`, or `rope_parameters`) from a model's config.
  Rope(const JsonField& config, size_t head_width, size_t max_positions);

  size_t pairs() const { return frequencies_.size(); }
  /// Writes [cos x pairs, sin x pairs].
  void angles_at(size_t position, float* out) const;

 private:
  std::vector<float> frequencies_;  ///< Radians per position.
};

}  // namespace zubda
