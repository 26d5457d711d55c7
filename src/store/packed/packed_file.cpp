#include "store/packed/packed_file.h"

#include <algorithm>

#include "base/error.h"

namespace zubda {

PackedFile::PackedFile(SafetensorsFile file)
    : file_(std::move(file)),
      index_(PackedIndex::read(file_)),
      headers_(index_.files.size()),
      gguf_headers_(index_.files.size()),
      first_layouts_(1, 0) {
  chunks_.reserve(index_.places.size());
  for (uint32_t number = 0; number < index_.files.size(); ++number) add_file(number);
  if (chunks_.size() != index_.places.size() || first_layouts_.back() != index_.layouts.size())
    refuse_index();
}

void PackedFile::add_file(uint32_t file) {
  const FileRecord& record = index_.files[file];
  std::string header;
  for_each_chunk(file, record.leading_bytes(), 0, {}, {}, [&](const Chunk& chunk) {
    add_chunk(chunk);
    if (record.role != FileRole::kTensors) return;
    header.resize(chunk.offset + chunk.bytes);
    read_checked(chunks_.size() - 1, reinterpret_cast<std::byte*>(&header[chunk.offset]));
  });
  if (record.role == FileRole::kTensors) parse_header(file, std::as_bytes(std::span(header)));

  const std::span<const TensorInfo> infos = tensors(file);
  first_layouts_.push_back(first_layouts_.back() + infos.size());
  if (first_layouts_.back() > index_.layouts.size()) refuse_index();
  const auto layouts = std::span(index_.layouts).subspan(first_layouts_[file], infos.size());
  for (size_t tensor = 0; tensor < infos.size(); ++tensor) {
    if (!layouts[tensor].suits(infos[tensor], index_.form)) refuse_index();
  }
  for_each_chunk(file, record.leading_bytes(), record.held_bytes(), infos, layouts, [&](const Chunk& chunk) {
    if (chunk.offset >= record.leading_bytes()) add_chunk(chunk);
  });
}

void PackedFile::parse_header(uint32_t file, std::span<const std::byte> bytes) {
  const FileRecord& record = index_.files[file];
  const std::string source =
      fmt::format("{} (the header of {})", this->file().path().string(), quote(record.name));
  if (record.is_gguf) {
    // The parser reads ahead, into what it takes for data.
    const auto read = [&](uint64_t offset, std::span<std::byte> out) {
      const auto rest = bytes.subspan(std::min<uint64_t>(offset, bytes.size()));
      std::ranges::fill(out, std::byte{0});
      std::copy_n(rest.begin(), std::min(rest.size(), out.size()), out.begin());
    };
    gguf_headers_[file] = std::make_unique<gguf::Header>(read, record.bytes, source);
    headers_[file] = {gguf_headers_[file]->tensors, {}, gguf_headers_[file]->data_offset};
  } else {
    headers_[file] = SafetensorsHeader::parse(bytes, record.bytes, source);
  }
  if (headers_[file].data_offset != record.header_bytes) refuse_index();
}

void PackedFile::add_chunk(const Chunk& chunk) {
  const size_t number = chunks_.size();
  if (number == index_.places.size()) refuse_index();
  const ChunkPlace& place = index_.places[number];
  const uint64_t end = number + 1 < index_.places.size() ? index_.places[number + 1].offset : index_.data_end;
  const bool in_order = (number > 0 || place.offset == kPackedHeaderBytes) && place.offset <= end &&
                        end <= index_.data_end && place.bytes <= end - place.offset &&
                        end - place.offset - place.bytes < kRunAlignment;
  const bool coded = index_.form == PackedForm::kArchive && chunk.tensor != Chunk::kNone;
  const bool sized = chunk.is_run() ? place.offset % kCacheLineBytes == 0 &&
                                          place.bytes <= runs_of(chunk).max_run_bytes(chunk.run)
                     : chunk.run == Chunk::kOrder ? place.bytes == runs_of(chunk).columns * sizeof(uint32_t)
                     : coded                      ? place.bytes <= chunk.bytes
                                                  : place.bytes == chunk.bytes;
  if (!in_order || !sized) refuse_index();
  chunks_.push_back(chunk);
}

RunLayout PackedFile::runs_of(const Chunk& chunk) const {
  return layout(chunk.file, chunk.tensor).runs(tensors(chunk.file)[chunk.tensor].dtype);
}

size_t PackedFile::chunk_at(size_t file, uint64_t offset) const {
  const auto key = [](const Chunk& chunk) { return std::pair<size_t, uint64_t>(chunk.file, chunk.offset); };
  return std::ranges::upper_bound(chunks_, std::pair(file, offset), {}, key) - chunks_.begin() - 1;
}

std::string PackedFile::describe(const Chunk& chunk) const {
  const FileRecord& record = index_.files[chunk.file];
  if (chunk.tensor != Chunk::kNone)
    return fmt::format("tensor {} of {}", quote(tensors(chunk.file)[chunk.tensor].name), quote(record.name));
  return (record.role == FileRole::kTensors ? "the header of " : "the file ") + quote(record.name);
}

void PackedFile::read_checked(size_t chunk, std::byte* out) const {
  const ChunkPlace& place = index_.places[chunk];
  file().read_at(place.offset, {out, place.bytes});
  if (checksum_of({out, place.bytes}) != place.checksum) refuse_chunk(chunk, "does not match its checksum");
}

void PackedFile::check_run(size_t chunk, std::span<const std::byte> bytes) const {
  if (checksum_of(bytes) != index_.places[chunk].checksum) refuse_chunk(chunk, "does not match its checksum");
  if (!is_valid_run(runs_of(chunks_[chunk]), chunks_[chunk].run, bytes)) refuse_chunk(chunk, "is malformed");
}

size_t PackedFile::read_run(size_t chunk, std::byte* out) const {
  const ChunkPlace& place = index_.places[chunk];
  file().read_at(place.offset, {out, place.bytes});
  check_run(chunk, {out, place.bytes});
  return place.bytes;
}

void PackedFile::decode(size_t chunk, ChunkScratch& scratch, std::span<std::byte> out) const {
  const Chunk& piece = chunks_[chunk];
  const size_t length = index_.places[chunk].bytes;
  if (piece.run == Chunk::kOrder) return;
  if (is_joined(chunk)) return read_codes(chunk, 0, false, scratch, out);
  if (!piece.is_run() && length == piece.bytes) return read_checked(chunk, out.data());
  scratch.stored.resize(std::max(scratch.stored.size(), length));
  if (piece.is_run()) {
    read_run(chunk, scratch.stored.data());
    if (runs_of(piece).quantized()) return void(std::ranges::fill(out, std::byte{0}));
    return decode_run(runs_of(piece), piece.run, scratch.stored.data(), out.data());
  }
  read_checked(chunk, scratch.stored.data());
  if (!scratch.coder.decode(tensors(piece.file)[piece.tensor].dtype, {scratch.stored.data(), length}, out))
    refuse_chunk(chunk, "is malformed");
}

bool PackedFile::is_joined(size_t chunk) const {
  return chunks_[chunk].is_run() && layout(chunks_[chunk].file, chunks_[chunk].tensor).joined;
}

void PackedFile::read_codes(size_t chunk, uint64_t skip, bool by_row, ChunkScratch& scratch,
                            std::span<std::byte> out) const {
  const Chunk& piece = chunks_[chunk];
  const TensorInfo& tensor = tensors(piece.file)[piece.tensor];
  const TensorLayout& stored = layout(piece.file, piece.tensor);
  JoinedCodes codes = stored.joined;
  if (by_row) codes.packing = CodePacking::kByRow;
  std::vector<uint32_t> order(codes.ordered * stored.columns);
  if (!order.empty())
    read_checked(chunk_at(piece.file, tensor.offset) - 1, reinterpret_cast<std::byte*>(order.data()));
  const auto read = [&](size_t run) -> const std::byte* {
    const size_t number = chunk - piece.run + run;
    scratch.stored.resize(std::max<size_t>(scratch.stored.size(), index_.places[number].bytes));
    read_run(number, scratch.stored.data());
    return scratch.stored.data();
  };
  split_codes(codes, runs_of(piece), stored.row_bytes(tensor), order, read,
              piece.offset - chunks_[chunk - piece.run].offset + skip, out);
}

bool PackedFile::padding_is_clean(size_t chunk) const {
  const uint64_t begin = index_.places[chunk].offset + index_.places[chunk].bytes;
  std::vector<std::byte> padding(
      (chunk + 1 < chunks_.size() ? index_.places[chunk + 1].offset : index_.data_end) - begin);
  file().read_at(begin, padding);
  return std::ranges::all_of(padding, [](std::byte byte) { return byte == std::byte{0}; });
}

void PackedFile::refuse_chunk(size_t chunk, std::string_view problem) const {
  throw DamagedChunk(fmt::format("{} is damaged: {}, at offset {}, {}; copy or pack it again",
                                 file().path().string(), describe(chunks_[chunk]),
                                 index_.places[chunk].offset, problem));
}

void PackedFile::refuse_index() const {
  fail("{} is damaged: its index contradicts itself; copy or pack it again", file().path().string());
}

}  // namespace zubda
