#pragma once

#include <mutex>

#include "base/mapped_file.h"
#include "store/packed/model_tensors.h"

namespace zubda {

/// Lends a packed file's runs where they lie in the page cache, so that a model starts without copying them.
class MappedRuns {
 public:
  explicit MappedRuns(const PackedFile& packed);

  /// Checks the run first. Thread-safe.
  std::span<const std::byte> lend(const ModelTensor& tensor, size_t block, size_t run);

  /// Once all are lent: what was read from disk so far has been checked.
  void settle() { checked_version_.disk_reads = mapping_.version().disk_reads; }
  /// Checks all lent runs again, if the file has changed or may have been read from disk since the last
  /// check.
  void check();

 private:
  Path path_;
  MappedFile mapping_;
  MappedFile::Version checked_version_;
  std::mutex mutex_;
  std::vector<ChunkPlace> lent_;
};

}  // namespace zubda
