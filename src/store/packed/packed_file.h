#pragma once

#include <vector>

#include "formats/entropy/chunk_coder.h"
#include "store/gguf/header.h"
#include "store/packed/index.h"
#include "zubda/error.h"

namespace zubda {

/// A chunk that cannot be trusted. The file's other chunks may still be good.
class DamagedChunk : public Error {
 public:
  using Error::Error;
};

/// One thread's memory for decoding chunks.
struct ChunkScratch {
  std::vector<std::byte> stored;
  ChunkCoder coder;
};

/// An open packed file or archive, whose index has been checked. Thread-safe. Every read checks its checksum.
class PackedFile {
 public:
  explicit PackedFile(SafetensorsFile file);

  const File& file() const { return file_.file(); }
  const PackedIndex& index() const { return index_; }
  std::span<const Chunk> chunks() const { return chunks_; }
  std::span<const TensorInfo> tensors(size_t file) const { return headers_[file].tensors; }
  const std::map<std::string, std::string>& metadata(size_t file) const { return headers_[file].metadata; }
  /// Null unless it is a GGUF file.
  const gguf::Header* gguf_header(size_t file) const { return gguf_headers_[file].get(); }
  const TensorLayout& layout(size_t file, size_t tensor) const {
    return index_.layouts[first_layouts_[file] + tensor];
  }

  /// The chunk that holds a byte of an original file.
  size_t chunk_at(size_t file, uint64_t offset) const;
  /// "tensor 'name' of 'file'", or the part of a file.
  std::string describe(const Chunk& chunk) const;

  /// Reads a run as the kernels take it. `out` has room for its max_run_bytes(). Returns its length.
  size_t read_run(size_t chunk, std::byte* out) const;
  /// Refuses a run that does not match its checksum, or is malformed.
  void check_run(size_t chunk, std::span<const std::byte> bytes) const;
  /// Gives a chunk's original bytes. A quantized run has none: it is only checked, and gives zeros.
  void decode(size_t chunk, ChunkScratch& scratch, std::span<std::byte> out) const;
  /// Whether a chunk is a run of joined codes.
  bool is_joined(size_t chunk) const;
  /// Gives some of such a chunk's original bytes. GPTQ and AWQ take all of the tensor's runs for that, unless
  /// `by_row` asks for the codes as if they lay row after row.
  void read_codes(size_t chunk, uint64_t skip, bool by_row, ChunkScratch& scratch,
                  std::span<std::byte> out) const;
  /// Whether the bytes between a chunk and the next are all zero.
  bool padding_is_clean(size_t chunk) const;

 private:
  void add_file(uint32_t file);
  void parse_header(uint32_t file, std::span<const std::byte> bytes);
  void add_chunk(const Chunk& chunk);
  RunLayout runs_of(const Chunk& chunk) const;
  void read_checked(size_t chunk, std::byte* out) const;
  [[noreturn]] void refuse_chunk(size_t chunk, std::string_view problem) const;
  [[noreturn]] void refuse_index() const;

  SafetensorsFile file_;
  PackedIndex index_;
  std::vector<SafetensorsHeader> headers_;                         ///< By file.
  std::vector<std::unique_ptr<const gguf::Header>> gguf_headers_;  ///< By file.
  std::vector<size_t> first_layouts_;                              ///< By file.
  std::vector<Chunk> chunks_;
};

}  // namespace zubda
