#include "store/packed/chunk_stream.h"

#include "base/progress.h"
#include "base/resources.h"

namespace zubda {

size_t stream_threads(size_t requested) {
  return std::min(requested != 0 ? requested : usable_cpus(), kMaxStreamThreads);
}

void ChunkStream::run(ThreadPool& pool, FunctionRef<void(size_t number, size_t thread)> work) {
  uint64_t total = 0;
  for (const Chunk& chunk : chunks) total += chunk.bytes;
  Progress progress(label, total);
  OrderedStream::run(pool, chunks.size(), [&](size_t number, size_t thread) {
    work(number, thread);
    progress.advance(chunks[number].bytes);
  });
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
