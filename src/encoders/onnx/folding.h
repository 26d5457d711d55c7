#pragma once

#include "encoders/onnx/file.h"

// Operations on constants, and what those on activations share with them.
namespace zubda::encoders::onnx {

/// An operation with its inputs. One that is left out is null, and of one that is no constant only the shape
/// is known.
struct Call {
  const Constant& at(size_t index) const;
  bool has(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  /// A list that older operator sets give as an attribute.
  Dims list(size_t index, const std::string& key) const {
    return has(index) ? at(index).integers() : operation.integers(key);
  }

  const Operation& operation;
  std::vector<const Constant*> inputs;
};

/// The indices of an axis that are kept.
struct Cut {
  size_t axis;
  int64_t first;
  int64_t count;
  int64_t step = 1;
};

/// If it works on each value alone, its function of one value from each input. Else empty.
std::function<double(std::span<const double>)> function_of(const Operation& operation);
/// If it only gives its first input another shape, that shape.
std::optional<Dims> reshaped(const Call& call);
/// Of a Transpose.
Dims permutation_of(const Call& call);
/// Of a Slice, or of one output of a Split.
std::vector<Cut> cuts_of(const Call& call, size_t output);

bool can_fold(const Operation& operation);
Constant fold(const Call& call, size_t output);

}  // namespace zubda::encoders::onnx
