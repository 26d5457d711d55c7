#pragma once

#include <vector>

#include "backend/backend.h"

namespace zubda {

/// The products of several MLPs, as two calls of Backend::project().
class MlpGroups {
 public:
  MlpGroups(Activation activation, size_t most) : activation_(activation) { projections_.reserve(2 * most); }
  MlpGroups(const MlpGroups&) = delete;
  MlpGroups& operator=(const MlpGroups&) = delete;

  void add(const Mlp& mlp, Rows in, std::span<const uint32_t> picks, Rows expanded, Projection down) {
    // Experts of a latent width use the start of each row.
    down.out = down.out.columns(0, mlp.down.matrix.rows);
    expansions.push_back({in.columns(0, mlp.up.matrix.columns),
                          {&projections_.emplace_back(mlp.expansion(activation_, expanded)), 1},
                          picks});
    contractions.push_back({expanded, {&projections_.emplace_back(down), 1}});
  }

  std::vector<ProjectionGroup> expansions;
  std::vector<ProjectionGroup> contractions;

 private:
  Activation activation_;
  std::vector<Projection> projections_;
};

}  // namespace zubda
