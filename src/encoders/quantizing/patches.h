#pragma once

#include "encoders/graph/graph.h"
#include "quantize/training/dense.h"

namespace zubda::encoders {

/// A convolution's input as a matrix, with a row for each output pixel that holds the inputs under its
/// window.
class Patches {
 public:
  /// `scratch` is kept from one use to the next.
  Patches(const cpu::ConvolutionShape& shape, ThreadPool& pool, VirtualMemory& scratch);

  /// Whether that matrix is the input itself.
  bool is_plain() const { return window_.is_plain(); }
  /// Unfolds a few maps at a time, and calls use(their first row, their rows).
  void for_each(const View& maps, FunctionRef<void(size_t first, const View& patches)> use) const;
  /// Adds such rows to the pixels that they came from.
  void fold_into(size_t first_row, const View& patches, const View& all_maps) const;

 private:
  void unfold(const View& maps, const View& patches) const;
  View maps_of(const View& all_maps, size_t first, size_t rows) const;

  cpu::ConvolutionShape shape_;
  Window window_;
  ThreadPool& pool_;
  VirtualMemory& scratch_;
  size_t across_;
  size_t down_;
};

}  // namespace zubda::encoders
