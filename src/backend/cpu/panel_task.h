#pragma once

#include <optional>

#include "backend/cpu/panel_products.h"

namespace zubda::cpu {

/// A few panels that are multiplied together, borrowed for as long as this lives.
class PanelTask {
 public:
  /// With the same panel of the projection's factor, if it has one.
  void add(const Projection& projection, size_t panel);
  /// Multiplies them by an input, and delivers the results.
  void run(Workers& workers, const ProductInput& input, const float* arranged, size_t thread) const;

 private:
  struct Item {
    const Projection* owner;  ///< Null for a factor, which follows the panel that it multiplies.
    const Linear* linear;
    size_t panel;
  };

  Item items_[kMostPanels];
  std::optional<PanelLoan> loans_[kMostPanels];
  size_t count_ = 0;
};

}  // namespace zubda::cpu
