#pragma once

#include "formats/format.h"

/// Weights in blocks with scales, as GGUF has them. A panel holds the file's own bytes, so it is no larger
/// and gives them back. Only their order changes, so that each SIMD lane reads one row:
///
///   panel   for each block of columns, the blocks of the 32 rows, field by field
///   field   4 bytes of a block, or one of its F16 scales or lone bytes, as [32 rows]. So a field that is at
///   byte
///           `at` of a block begins at byte 32 * `at` of the 32 blocks
namespace zubda::blocks {

/// As kBlockTypes.
extern const std::array<Format, std::size(kBlockTypes)> kFormats;

/// A row of a panel, whose `rows` is 32, or of a file, whose `rows` is 1.
struct RowPlace {
  const std::byte* data;
  size_t rows;
  size_t row;
};

void decode_row(DType type, RowPlace place, std::span<float> out);

}  // namespace zubda::blocks
