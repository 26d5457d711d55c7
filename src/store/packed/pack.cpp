#include "store/packed/pack.h"

#include "base/error.h"
#include "store/output/output_folder.h"
#include "store/packed/packer.h"

namespace zubda {
namespace {

void require_same_hash(const OriginalFile& file, const std::string& hash) {
  if (file.packed == nullptr || hash == file.record.sha256) return;
  fail("{} is damaged: {} does not decode to its recorded SHA-256; copy or pack it again", file.path.string(),
       quote(file.record.name));
}

}  // namespace

PackResult pack(const OriginalFiles& source, PackedForm form, const WriteOptions& options) {
  OutputFolder folder(options.output, source, options.force);
  Packer packer(source, form);
  const std::span<const OriginalFile> files = source.files();
  std::vector<FileRecord>& records = packer.index().files;
  PackResult result;
  for (size_t number = 0; number < files.size(); ++number) {
    if (records[number].role != FileRole::kCopied) continue;
    records[number].sha256 = folder.copy(files[number].path, records[number].name);
    if (source.packed() != nullptr && records[number].sha256 != files[number].record.sha256) {
      fail("{} {} since it was packed; put that right, or unpack with --accept-changes and pack the result",
           files[number].path.string(), change_in(files[number]));
    }
    records[number].bytes = File::open(files[number].path).size();
    result.copied_bytes += records[number].bytes;
  }

  const File out = folder.create(std::string(kPackedFileName));
  FileHashes hashes(files.size());
  ThreadPool pool(stream_threads(options.threads));
  packer.run(
      pool, "Packing",
      [&](OrderedStream& stream, size_t number, std::span<const std::byte> bytes, size_t /*thread*/) {
        const Chunk& chunk = packer.chunks()[number];
        stream.in_turn(0, number, [&] { hashes.add(chunk, bytes, records[chunk.file].bytes); });
      },
      [&](uint64_t offset, std::span<const std::byte> bytes) { out.write_at(offset, bytes); });

  for (size_t number = 0; number < files.size(); ++number) {
    if (records[number].role == FileRole::kCopied) continue;
    require_same_hash(files[number], hashes[number]);
    records[number].sha256 = hashes[number];
    if (records[number].role == FileRole::kTensors) result.original_bytes += records[number].bytes;
    for (const TensorInfo& tensor : files[number].tensors) result.weights += tensor.elements();
  }
  const PackedIndex::Bytes index = packer.index().serialize();
  out.write_at(packer.index().data_end, std::as_bytes(std::span(index.tail)));
  out.write_at(0, std::as_bytes(std::span(index.header)));
  out.sync();
  result.packed_bytes = out.size();
  folder.commit();
  return result;
}

std::vector<std::string> unpack(const OriginalFiles& source, const WriteOptions& options,
                                bool accept_changes) {
  OutputFolder folder(options.output, source, options.force, /*restores=*/true);
  const PackedFile& packed = *source.packed();
  const std::span<const OriginalFile> files = source.files();
  std::vector<std::string> changed;
  std::vector<std::optional<File>> outputs(files.size());
  uint64_t total = 0;
  for (size_t number = 0; number < files.size(); ++number) {
    const FileRecord& record = files[number].record;
    if (record.role != FileRole::kCopied) {
      outputs[number] = folder.create(record.name);
      total += record.bytes;
      continue;
    }
    const bool present = std::filesystem::exists(files[number].path);
    if (present && folder.copy(files[number].path, record.name) == record.sha256) continue;
    if (!accept_changes) {
      fail("{} {} since it was packed; put it back, or add --accept-changes", files[number].path.string(),
           change_in(files[number]));
    }
    changed.push_back(record.name);
  }

  ThreadPool pool(stream_threads(options.threads));
  std::vector<OriginalReader> readers(pool.size());
  FileHashes hashes(files.size());
  Progress progress("Unpacking", total);
  OrderedStream stream;
  stream.run(pool, packed.chunks().size(), [&](size_t number, size_t thread) {
    const Chunk& chunk = packed.chunks()[number];
    const auto bytes = readers[thread].read(files[chunk.file], chunk.offset, chunk.bytes);
    stream.in_turn(0, number, [&] { hashes.add(chunk, bytes, files[chunk.file].record.bytes); });
    outputs[chunk.file]->write_at(chunk.offset, bytes);
    progress.advance(chunk.bytes);
  });
  for (size_t number = 0; number < files.size(); ++number) {
    if (!outputs[number]) continue;
    require_same_hash(files[number], hashes[number]);
    outputs[number]->sync();
  }
  folder.commit();
  return changed;
}

}  // namespace zubda
