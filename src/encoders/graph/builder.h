#pragma once

#include <set>

#include "encoders/graph/config.h"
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
  /// Its last dimension, but for a window of 1, is the columns, and `columns` unless that is 0.
  Weights matrix(const std::string& name, size_t columns) const;

  size_t add(Node node);
  /// One product for the layers of these names, with their outputs side by side.
  size_t linear(const std::vector<std::string>& names, size_t input,
                Activation activation = Activation::kNone, std::optional<size_t> residual = {});
  /// Its batch norm, if `norm` names one, is folded in. `step` 0 makes patches; others keep the size.
  Node convolution(const std::string& name, const std::string& norm, size_t input, size_t step,
                   bool may_group = false) const;
  size_t normalize(const std::string& name, size_t input, float epsilon);
  /// Adds the head that labels a node's rows, if the model has one.
  void classify(const std::string& name, size_t input, const Config& config);
  /// How many of name(0), name(1) and so on are there, and at least one.
  size_t count(FunctionRef<std::string(size_t)> name) const;
  /// Where only a name vouches for the layers, a tensor that is left over shows that it is wrong.
  void require_all_used() const;
  [[noreturn]] void refuse_shape(const std::string& name, std::string_view wanted) const {
    refuse_shape(require(name), wanted);
  }

  Graph graph;
  double batch_norm_epsilon = 1e-5;
  bool pads_as_tensorflow = false;
  bool has_biases = true;
  std::string advice = "take the weights and config.json from one model";  ///< Ends its errors.

 private:
  std::optional<ModelTensor> find(const std::string& name) const;
  ModelTensor require(const std::string& name) const;
  [[noreturn]] void refuse_shape(const ModelTensor& tensor, std::string_view wanted) const;
  Weights rows_of(const ModelTensor& tensor, size_t columns) const;

  ModelTensors tensors_;
  std::string prefix_;
  mutable std::set<std::string> used_;
};

}  // namespace zubda::encoders
