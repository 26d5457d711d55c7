#pragma once

#include <optional>

#include "base/dtype.h"
#include "store/torch/pickle.h"

namespace zubda::torch {

/// Bytes beside the pickle, which tensors may share.
struct Storage {
  /// Nothing unless `value` refers to one.
  static std::optional<Storage> of(const Pickle& pickle, const Pickle::Value& value);

  std::string key;
  DType type;
};

struct PickledTensor {
  std::string name;
  Storage storage;
  uint64_t first;  ///< In elements, as the strides are.
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;
};

/// The model's tensors in a state dict or a training checkpoint, without the prefixes of PyTorch's wrappers.
/// Errors do not name the file.
std::vector<PickledTensor> find_state_dict(const Pickle& pickle);

}  // namespace zubda::torch
