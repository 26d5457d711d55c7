#pragma once

#include "models/lora/spelling.h"
#include "quantize/gguf/architectures.h"
#include "quantize/inventory.h"

namespace zubda::gguf {

/// Where one of the inventory's matrices goes.
struct Placement {
  struct Row {
    size_t tensor;
    size_t index;
  };

  size_t tensor;  ///< The first that gets rows of it. Any other has the same type.
  std::function<Row(size_t row)> row;
  Reordering columns = {};
};

/// A model's tensors under GGUF's names, in its shapes, and in their original types.
struct Layout {
  /// For a model that is not from GGUF.
  Layout(const LayeredModel& model, const Inventory& inventory, const Conventions& conventions);
  /// For one that is: all stays where it was.
  Layout(const ModelTensors& source, const Inventory& inventory);

  /// The tensor's number.
  std::optional<size_t> find(std::string_view name) const;

  std::vector<TensorInfo> tensors;
  std::vector<Placement> matrices;
  std::map<size_t, std::vector<float>> vectors;  ///< By tensor.
  std::map<size_t, ModelTensor> copies;  ///< By tensor: those of a GGUF source that the model does not use.
};

}  // namespace zubda::gguf
