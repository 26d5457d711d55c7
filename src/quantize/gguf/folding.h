#pragma once

#include "quantize/gguf/layout.h"

namespace zubda::gguf {

/// A GGUF file has no place for factors of a matrix's inputs, so they go into what makes those inputs.
struct Folding {
  /// Finds the sites whose inputs can be scaled, and gives every site its basis.
  Folding(const DecoderConfig& config, const Layout& layout, Inventory& inventory);

  /// By tensor, for a norm's gain or bias: the site whose scales multiply it.
  std::map<size_t, size_t> vectors;
  /// By matrix, for one whose rows are another site's inputs: that site.
  std::map<size_t, size_t> rows;
};

}  // namespace zubda::gguf
