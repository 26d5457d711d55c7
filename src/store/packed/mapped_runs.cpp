#include "store/packed/mapped_runs.h"

#include "base/error.h"

namespace zubda {

/// Beyond what a kernel can reach from a run that is overwritten while it reads it.
constexpr size_t kSlackBytes = size_t{2} << 30;

MappedRuns::MappedRuns(const PackedFile& packed)
    : path_(packed.file().path()),
      mapping_(packed.file(), kSlackBytes),
      checked_version_(mapping_.version()) {}

std::span<const std::byte> MappedRuns::lend(const ModelTensor& tensor, size_t block, size_t run) {
  const size_t chunk = tensor.chunk_of(block, run);
  const ChunkPlace& place = tensor.file->packed->index().places[chunk];
  const auto bytes = mapping_.fetch(place.offset, place.bytes);
  tensor.file->packed->check_run(chunk, bytes);
  const std::lock_guard lock(mutex_);
  lent_.push_back(place);
  return bytes;
}

void MappedRuns::check() {
  const MappedFile::Version version = mapping_.version();
  if (version == checked_version_) return;
  for (const ChunkPlace& place : lent_) {
    if (checksum_of(mapping_.fetch(place.offset, place.bytes)) == place.checksum) continue;
    fail("{} was cut short or changed while in use, at offset {}; put it back and start again",
         path_.string(), place.offset);
  }
  checked_version_ = version;
  settle();
}

}  // namespace zubda
