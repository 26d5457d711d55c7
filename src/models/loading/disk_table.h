#pragma once

#include "backend/backend.h"
#include "store/packed/model_tensors.h"

namespace zubda {

/// A table of embeddings that is too large to be worth loading. Its rows are read from the model's files when
/// they are needed, so it takes only the system's page cache.
class DiskTable {
 public:
  /// The shards follow each other, and are equally wide.
  void add(ModelTensor shard);
  uint64_t rows() const { return ends_.empty() ? 0 : ends_.back(); }
  /// What read() takes.
  size_t host_bytes(size_t out_width) const;
  /// Each row of `out` gets as many of the rows `ids` as fit side by side, times `scale`.
  void read(Backend& backend, std::span<const uint64_t> ids, float scale, Rows out) const;

 private:
  std::vector<ModelTensor> shards_;
  std::vector<uint64_t> ends_;  ///< By shard.
};

}  // namespace zubda
