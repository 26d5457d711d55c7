#pragma once

#include "encoders/onnx/folding.h"

namespace zubda::encoders::onnx {

/// How an ONNX tensor runs through a node's values, which lie as [item][row][channel]. Reshaping, transposing
/// and slicing change only this.
struct Layout {
  struct Axis {
    bool operator==(const Axis&) const = default;

    int64_t size;
    int64_t stride;
  };
  using Axes = std::vector<Axis>;

  /// With one axis in each dimension.
  static Layout of(const Axes& dimensions, int64_t offset = 0);
  /// In the one form that `axes` has.
  static Axes merged(const Axes& all);

  /// The axes in each dimension.
  std::vector<Axes> dimensions() const;
  bool is(size_t dimension, const Axes& wanted) const { return dimensions()[dimension] == merged(wanted); }
  Layout transposed(const Dims& order) const;
  Layout cut(const Cut& kept) const;
  /// For a node with the same rows but other channels, which are the last dimension.
  Layout with_channels(int64_t channels) const;
  bool operator==(const Layout&) const = default;

  Dims shape;
  Axes axes;  ///< The outermost first. None has a size of 1, and none goes on where the next ends.
  int64_t offset = 0;
};

}  // namespace zubda::encoders::onnx
