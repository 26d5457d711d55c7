#pragma once

#include "store/scaled/scaled_tensor.h"
#include "store/scaled/weight_census.h"

namespace zubda {

/// The tensors of codes that a packed file holds as the kernels' panels, joined with their scales. Weights
/// that Zubda cannot run, or whose panels would not give their codes back, are not among them.
class JoinedTensors {
 public:
  JoinedTensors(const OriginalFiles& source, const WeightCensus& census);

  std::optional<TensorLayout> layout_of(const TensorInfo& codes) const;
  /// Makes one of its runs, or its order of columns, in `room`.
  std::span<const std::byte> encode(const TensorInfo& codes, const Chunk& chunk, OriginalReader& reader,
                                    std::vector<std::byte>& room) const;

 private:
  struct Entry {
    std::shared_ptr<const ScaledTensor> tensor;
    TensorLayout layout;
  };

  std::unique_ptr<const ModelSource> model_;
  std::unordered_map<const TensorInfo*, Entry> entries_;
};

}  // namespace zubda
