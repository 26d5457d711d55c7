#pragma once

#include <set>
#include <string>
#include <unordered_set>

#include "memory/arena.h"
#include "memory/resident_weights.h"
#include "store/packed/model_tensors.h"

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
  Matrix matrix(const std::string& name, size_t rows, size_t columns);
  /// F32, padded like a row of activations.
  Buffer vector(const std::string& name, size_t width);
  /// Whether `name` repeats `original` bit for bit. If so, it counts as used.
  bool skip_if_copy(const std::string& name, const std::string& original);
  /// A tensor that was not taken would have changed the result, unless its name holds one of `ignored`.
  void refuse_unused(std::span<const std::string_view> ignored) const;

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
  std::vector<OriginalReader> readers_ = std::vector<OriginalReader>(1);  ///< By thread.
  std::unordered_set<std::string> used_;
  std::set<std::string_view> formats_;
  uint64_t weight_count_ = 0;
  uint64_t vector_bytes_ = 0;
};

}  // namespace zubda
