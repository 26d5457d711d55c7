#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "store/safetensors.h"
#include "store/weight_files.h"

namespace zubda {

struct StoredTensor {
  const SafetensorsFile* file;
  const TensorInfo* info;
};

/// A model's weights, in one safetensors file or many. Pointers into it survive a move.
class Checkpoint {
 public:
  /// Opens a model folder, a safetensors file or a shard index. Reads only headers.
  static Checkpoint open(const Path& folder_or_file);

  Checkpoint(Checkpoint&&) = default;
  Checkpoint& operator=(Checkpoint&&) = default;

  /// As given to open().
  const Path& path() const { return path_; }
  /// In order of name.
  std::span<const SafetensorsFile> files() const { return files_; }
  /// File after file, each in its own order. Of a tensor that two shards hold, the one that the index names.
  std::span<const StoredTensor> tensors() const { return tensors_; }
  std::optional<StoredTensor> find(std::string_view name) const;

 private:
  Checkpoint(Path path, std::vector<SafetensorsFile> files, const ShardIndex& index = {});
  static Checkpoint open_sharded(const Path& path, const Path& index_path);

  Path path_;
  std::vector<SafetensorsFile> files_;
  std::vector<StoredTensor> tensors_;
  std::unordered_map<std::string_view, StoredTensor> by_name_;
};

}  // namespace zubda
