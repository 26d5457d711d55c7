#pragma once

#include "encoders/graph/graph.h"
#include "store/packed/model_tensors.h"

namespace zubda::encoders {

/// Makes nodes of a checkpoint's tensors.
class Builder {
 public:
  explicit Builder(ModelTensors tensors) : tensors_(std::move(tensors)) {}

  /// Names may or may not begin with this, as a model with a head and one without are saved.
  void allow_prefix(std::string prefix) { prefix_ = std::move(prefix); }
  bool has(const std::string& name) const { return find(name).has_value(); }
  /// A tensor with this many values, in any shape.
  std::vector<float> floats(const std::string& name, size_t count) const;
  /// Its last dimension is the columns, and `columns` unless that is 0.
  Weights matrix(const std::string& name, size_t columns) const;

  size_t add(Node node);
  /// One product for the layers of these names, with their outputs side by side.
  size_t linear(const std::vector<std::string>& names, size_t input,
                Activation activation = Activation::kNone, std::optional<size_t> residual = {});
  /// Its batch norm, if `norm` names one, is folded in. `step` 0 makes patches; others keep the size.
  Node convolution(const std::string& name, const std::string& norm, size_t input, size_t step) const;
  size_t normalize(const std::string& name, size_t input, float epsilon);
  void classify(const std::string& name, size_t input, size_t labels);

  Graph graph;

 private:
  std::optional<ModelTensor> find(const std::string& name) const;
  ModelTensor require(const std::string& name) const;
  [[noreturn]] void refuse_shape(const ModelTensor& tensor, std::string_view wanted) const;
  Weights rows_of(const ModelTensor& tensor, size_t columns) const;

  ModelTensors tensors_;
  std::string prefix_;
};

}  // namespace zubda::encoders
