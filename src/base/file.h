#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace zubda {

using Path = std::filesystem::path;

/// An open file. Every failure throws an Error that names it. Reads and writes at an offset are thread-safe.
class File {
 public:
  /// Opens a regular file for reading.
  static File open(const Path& path);
  /// Opens a file for reading and writing; creates it if it is missing, and keeps what it holds.
  static File open_writable(const Path& path);

  /// A file in `folder` that goes when it is closed, unless it is given a name. Errors call it `path`.
  /// Nothing where the file system has no such files.
  static std::optional<File> create_unnamed(const Path& folder, const Path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const;

  /// Fills all of `out`; a file that ends sooner is an error.
  void read_at(uint64_t offset, std::span<std::byte> out) const;
  /// Reads it from start to end, a megabyte at a time. Polls for Ctrl-C.
  void for_each_piece(FunctionRef<void(std::span<const std::byte>)> visit) const;
  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  void resize(uint64_t bytes) const;
  void sync() const;
  /// Takes an exclusive flock, held until the file closes. False if another process holds it.
  bool try_lock() const;

 private:
  File(Path path, int descriptor);

  Path path_;
  int descriptor_;
};

/// What becomes of a file that already has an output's name.
enum class IfExists {
  kKeepUnlessOurs,  ///< An unchanged output of ours is replaced. Any other file is renamed, with a note.
  kRefuse,          ///< An error, which suggests --force.
  kReplace,         ///< For caches, and for a file whose content the new one carries on.
};

/// A file that appears under its name only when commit() has synced all of it. Until then it has no name if
/// the file system allows, so that a killed process leaves nothing behind. A link is written through.
class AtomicFile {
 public:
  explicit AtomicFile(const Path& path, IfExists if_exists = IfExists::kKeepUnlessOurs);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  /// For a writer that does not go in order.
  const File& file() const { return temporary_; }
  /// Where it can be opened before it is committed.
  Path readable_path() const;
  /// If the name cannot be had, or has been written since the start, the error says where the file is kept.
  /// With kReplace, the last writer wins.
  void commit();

 private:
  void take_name() const;
  /// Empty if it cannot be kept anywhere.
  Path keep_elsewhere() const;

  Path path_;
  Path partial_;
  IfExists if_exists_;
  std::string found_version_;
  File temporary_;
  uint64_t size_ = 0;
  bool finished_ = false;
};

/// All of it or none.
void write_file(const Path& path, std::string_view text, IfExists if_exists = IfExists::kKeepUnlessOurs);

/// Renames, then syncs the folder so that the new name survives a crash.
void rename_durably(const Path& from, const Path& to);

/// All the bytes of a file or a pipe, or an error if there are more than `limit`.
std::string read_file(const Path& path, size_t limit);
std::string read_standard_input(size_t limit);

}  // namespace zubda
