#pragma once

#include <array>
#include <condition_variable>

#include "base/progress.h"
#include "base/thread_pool.h"
#include "store/digest.h"
#include "store/packed/original_files.h"

// What pack, unpack, verify and inspect share.

namespace zubda {

/// Each thread holds up to 10 MB of buffers, and the commands promise to stay under 512 MB.
constexpr size_t kMaxStreamThreads = 40;

/// `requested`, or if that is 0 the usable CPUs; at most kMaxStreamThreads.
size_t stream_threads(size_t requested);

/// Works through chunks on every thread, in rising order and one per thread at a time, so that memory stays
/// bounded. The parts of the work that must follow the previous chunk's, such as hashing or appending, go
/// through in_turn(). Reports its progress under `label`, and polls for Ctrl-C.
class ChunkStream {
 public:
  ChunkStream(std::string_view label, std::span<const Chunk> chunks);

  void run(ThreadPool& pool, FunctionRef<void(size_t number, size_t thread)> work);
  /// Runs `action` once all earlier chunks have passed `stage`, 0 or 1. If any chunk uses a stage, all must.
  void in_turn(size_t stage, size_t number, FunctionRef<void()> action);

 private:
  std::span<const Chunk> chunks_;
  Progress progress_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<size_t, 2> turns_{};  ///< By stage.
  std::atomic<bool> abandoned_ = false;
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
