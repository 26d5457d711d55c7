#pragma once

#include <array>

#include "base/file.h"

namespace zubda {

/// A file in memory, shared with the page cache. If the file shrinks, reading its lost part gives zeros
/// instead of a signal, and so does reading up to `slack` bytes beyond its end.
class MappedFile {
 public:
  MappedFile(const File& file, size_t slack);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// Brings a part in at once, which is faster than page by page.
  std::span<const std::byte> fetch(uint64_t offset, size_t bytes) const;

  /// Differs between two calls if the file was written or cut, or if any of it may have been read from disk
  /// again. A write marks the file before it copies, so all calls in the second after one differ too.
  struct Version {
    bool operator==(const Version&) const = default;
    std::array<int64_t, 4> file;
    int64_t disk_reads;
  };
  Version version() const;

 private:
  std::byte* reservation_;
  size_t reserved_bytes_;
  std::byte* data_;
  int descriptor_;
  size_t slot_ = 0;
};

}  // namespace zubda
