#pragma once

#include <set>
#include <string>
#include <unordered_set>

#include "memory/arena.h"
#include "memory/resident_weights.h"
#include "models/matrix_view.h"

namespace zubda {

enum class WeightForm {
  kLossless,  ///< The smallest format that keeps every bit: exact for BF16, otherwise plain.
  kPlain,
};

/// Takes tensors from a checkpoint by name, checking each against the shape that the config implies.
/// Matrices are only noted, until load_matrices().
class WeightLoader {
 public:
  WeightLoader(const ModelTensors& tensors, WeightForm form, Backend& backend, Arena& arena,
               ResidentWeights& weights)
      : tensors_(tensors), form_(form), backend_(backend), arena_(arena), weights_(weights) {}

  bool has(const std::string& name) const { return tensors_.find(name).has_value(); }
  MatrixView view(const std::string& name, size_t rows, size_t columns);
  /// One of `count` matrices in a tensor.
  MatrixView stacked_view(const std::string& name, size_t count, size_t index, size_t rows, size_t columns);
  Matrix matrix(const MatrixView& view);
  /// Consecutive matrices with these numbers of rows.
  std::vector<Matrix> split(const MatrixView& view, const std::vector<size_t>& parts);

  std::vector<float> values(const std::string& name, size_t count);
  /// Padded to whole panels.
  Buffer upload(std::span<const float> values);
  /// Whether `name` repeats `original` bit for bit. If so, it counts as used.
  bool skip_if_copy(const std::string& name, const std::string& original);
  /// A tensor that was not taken would have changed the result, unless its name holds one of `ignored`.
  void refuse_unused(std::span<const std::string> ignored) const;

  void load_matrices(ThreadPool& pool);

  uint64_t weight_count() const { return weight_count_; }
  uint64_t vector_bytes() const { return vector_bytes_; }
  /// The names of the matrices' formats: "exact", or "f16+f32".
  std::string format_names() const;

 private:
  ModelTensor take(const std::string& name, const std::vector<uint64_t>& shape);

  const ModelTensors& tensors_;
  WeightForm form_;
  Backend& backend_;
  Arena& arena_;
  ResidentWeights& weights_;
  OriginalReader reader_;
  std::vector<MatrixReader> matrix_readers_;  ///< By thread.
  std::unordered_set<std::string> used_;
  std::set<std::string_view> formats_;
  uint64_t weight_count_ = 0;
  uint64_t vector_bytes_ = 0;
};

}  // namespace zubda
