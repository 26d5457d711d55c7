#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "encoders/graph/weights.h"

namespace zubda::encoders::onnx {

using Dims = std::vector<int64_t>;

/// An error if a size is negative, or if there are too many sizes or values.
size_t count_of(const Dims& shape);
/// The same, with the lower limit of what is held in memory.
size_t held_count(const Dims& shape);
/// Those of values that lie in order.
Dims strides_of(const Dims& shape);
/// By NumPy's rules.
Dims broadcast(const Dims& first, const Dims& second);
/// From an axis that may count from the end.
size_t axis_in(int64_t axis, size_t rank);
/// Ends of slices may be as large as 64 bits hold. They are cut down.
int64_t to_integer(double value);
/// By ONNX's number for a type.
inline bool is_whole_type(int64_t type) { return type != 1 && type != 10 && type != 11 && type != 16; }

/// A tensor whose values are known before the model runs. It is read when it is needed.
struct Constant {
  static Constant of(Dims shape, std::vector<double> values, bool whole);

  /// It takes no memory, however large it is.
  static Constant filled(Dims shape, double value, bool whole);

  size_t count() const { return count_of(shape); }
  std::vector<double> values() const;
  std::vector<float> floats() const;
  Dims integers() const;
  double scalar() const;
  /// The value, if all are the same.
  std::optional<double> uniform() const;
  /// The values at `offset`, plus each index times its stride.
  Constant strided(const Dims& new_shape, const Dims& strides, int64_t offset) const;
  Constant expanded(const Dims& new_shape) const;
  /// As rows of so many values.
  Weights rows(size_t columns) const;
  /// The columns of a matrix, as rows.
  Weights columns() const;

  Dims shape;
  bool whole = false;
  std::function<std::vector<double>(size_t first, size_t count)> read;
  std::shared_ptr<const Constant> transposed = {};  ///< The matrix that this is the transpose of.
  std::optional<double> only_value = {};            ///< If it is filled().
};

}  // namespace zubda::encoders::onnx
