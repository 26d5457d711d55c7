#include "store/packed/chunk_stream.h"

#include "base/interrupt.h"
#include "base/resources.h"

namespace zubda {

size_t stream_threads(size_t requested) {
  return std::min(requested != 0 ? requested : usable_cpus(), kMaxStreamThreads);
}

void FileHashes::add(const Chunk& chunk, std::span<const std::byte> bytes, uint64_t file_bytes) {
  if (chunk.offset == 0) current_ = Digest::sha256();
  current_.update(bytes);
  if (chunk.offset + chunk.bytes == file_bytes) hashes_[chunk.file] = current_.hex();
}

std::string hash_file(const Path& path, FunctionRef<void(std::span<const std::byte>)> each) {
  const File file = File::open(path);
  const uint64_t size = file.size();
  Digest digest = Digest::sha256();
  std::vector<std::byte> piece;
  for (uint64_t offset = 0; offset < size; offset += piece.size()) {
    throw_if_interrupted();
    piece.resize(std::min(kChunkBytes, size - offset));
    file.read_at(offset, piece);
    digest.update(piece);
    each(piece);
  }
  return digest.hex();
}

}  // namespace zubda
