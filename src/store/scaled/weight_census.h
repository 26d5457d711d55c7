#pragma once

#include <unordered_map>

#include "store/packed/original_files.h"

namespace zubda {

/// Tells the weights of quantized safetensors from the tensors alone, so for any architecture or config.
class WeightCensus {
 public:
  struct Weight {
    std::string name;  ///< As it was before it was quantized.
    std::vector<uint64_t> shape;
    const OriginalFile* file;
    const TensorInfo* codes;
  };

  explicit WeightCensus(const OriginalFiles& source);

  std::span<const Weight> quantized() const { return quantized_; }
  /// Several for each word of packed codes, and none for scales, zero points and the like.
  uint64_t weights_in(const TensorInfo& tensor) const;
  /// If the tensor is part of a quantized weight, the type of that weight's codes.
  std::optional<DType> code_type_of(const TensorInfo& tensor) const;

 private:
  std::vector<Weight> quantized_;
  std::unordered_map<const TensorInfo*, size_t> owners_;  ///< In quantized_.
};

}  // namespace zubda
