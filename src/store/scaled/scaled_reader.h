#pragma once

#include "store/scaled/scaled_tensor.h"

namespace zubda {

/// Some consecutive rows of one matrix of a quantized checkpoint, whatever its packing.
class ScaledReader {
 public:
  /// `first` counts through a whole stack. `codes` has these rows' codes, if they have been read already.
  ScaledReader(const ScaledTensor& tensor, OriginalReader& reader, size_t first, size_t count,
               std::span<const std::byte> codes = {});
  /// The most that it takes, with a RowJoiner.
  static size_t scratch_bytes(const ScaledTensor& tensor, size_t count);

  /// Counting from `first`. Valid until the next call. Rows are best read in order.
  ScaledRow row(size_t index);
  /// Of the scales and zero points.
  uint64_t checksum() const;

 private:
  // These two read the scales and zero points.
  void read_by_row();
  void read_by_column();
  void read_code_strip();
  /// From each of `lines` lines of a tensor, `bytes` bytes that begin at byte `from`.
  void read_strip(const ModelTensor& tensor, size_t lines, size_t from, size_t bytes, void* out);
  /// The rows of scales before the one that this row has.
  size_t scale_row(size_t row) const;

  const ScaledTensor& tensor_;
  OriginalReader& reader_;
  size_t first_;
  size_t count_;
  size_t scale_bytes_;                ///< Of a row.
  std::vector<std::byte> scales_;     ///< [rows of scales][groups]
  std::vector<uint8_t> zero_points_;  ///< The same.
  std::span<const std::byte> codes_;  ///< By row: those of the rows from codes_first_ on.
  size_t codes_first_ = 0;
  std::vector<uint32_t> strip_;  ///< By column: [words of a row][strip_rows_], from row strip_first_ on.
  size_t strip_first_ = 0;
  size_t strip_rows_ = 0;
  std::vector<uint32_t> words_;
};

}  // namespace zubda
