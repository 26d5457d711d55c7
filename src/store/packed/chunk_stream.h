#pragma once

#include "base/ordered_stream.h"
#include "store/digest.h"
#include "store/packed/original_files.h"

// What pack, unpack, verify and inspect share.

namespace zubda {

/// Each thread holds up to 10 MB of buffers, and the commands promise to stay under 512 MB.
constexpr size_t kMaxStreamThreads = 40;

/// `requested`, or if that is 0 the usable CPUs; at most kMaxStreamThreads.
size_t stream_threads(size_t requested);

/// An OrderedStream of chunks, which reports its progress under `label`.
struct ChunkStream : OrderedStream {
  ChunkStream(std::string_view name, std::span<const Chunk> all) : label(name), chunks(all) {}

  void run(ThreadPool& pool, FunctionRef<void(size_t number, size_t thread)> work);

  std::string label;
  std::span<const Chunk> chunks;
};

/// The SHA-256 of files whose chunks arrive in order, one file after another.
class FileHashes {
 public:
  explicit FileHashes(size_t files) : hashes_(files, Digest::sha256().hex()) {}

  void add(const Chunk& chunk, std::span<const std::byte> bytes, uint64_t file_bytes);
  /// Once the file's last chunk is in.
  const std::string& operator[](size_t file) const { return hashes_[file]; }

 private:
  std::vector<std::string> hashes_;
  Digest current_ = Digest::sha256();
};

/// Reads a file that lies on disk and returns its SHA-256. `each` sees its pieces.
std::string hash_file(
    const Path& path, FunctionRef<void(std::span<const std::byte>)> each = [](std::span<const std::byte>) {});

}  // namespace zubda
