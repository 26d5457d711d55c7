#include "store/packed/chunk_stream.h"

#include "base/interrupt.h"
#include "base/resources.h"

namespace zubda {
namespace {

/// Unwinds the work on a chunk whose turn will never come, because an earlier one failed.
struct Abandoned {};

uint64_t total_bytes(std::span<const Chunk> chunks) {
  uint64_t total = 0;
  for (const Chunk& chunk : chunks) total += chunk.bytes;
  return total;
}

}  // namespace

size_t stream_threads(size_t requested) {
  return std::min(requested != 0 ? requested : usable_cpus(), kMaxStreamThreads);
}

ChunkStream::ChunkStream(std::string_view label, std::span<const Chunk> chunks)
    : chunks_(chunks), progress_(label, total_bytes(chunks)) {}

void ChunkStream::run(ThreadPool& pool, FunctionRef<void(size_t number, size_t thread)> work) {
  pool.run_in_order(chunks_.size(), [&](size_t number, size_t thread) {
    if (abandoned_) return;
    try {
      throw_if_interrupted();
      work(number, thread);
      progress_.advance(chunks_[number].bytes);
    } catch (const Abandoned&) {
      return;
    } catch (...) {
      const std::lock_guard lock(mutex_);
      abandoned_ = true;
      changed_.notify_all();
      throw;
    }
  });
}

void ChunkStream::in_turn(size_t stage, size_t number, FunctionRef<void()> action) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return turns_[stage] == number || abandoned_; });
  if (abandoned_) throw Abandoned();
  lock.unlock();
  action();
  lock.lock();
  ++turns_[stage];
  changed_.notify_all();
}

void FileHashes::add(const Chunk& chunk, std::span<const std::byte> bytes, uint64_t file_bytes) {
  if (chunk.offset == 0) current_ = Digest::sha256();
  current_.update(bytes);
  if (chunk.offset + chunk.bytes == file_bytes) hashes_[chunk.file] = current_.hex();
}

std::string hash_file(const Path& path, FunctionRef<void(std::span<const std::byte>)> each) {
  Digest digest = Digest::sha256();
  File::open(path).for_each_piece([&](std::span<const std::byte> piece) {
    digest.update(piece);
    each(piece);
  });
  return digest.hex();
}

}  // namespace zubda
