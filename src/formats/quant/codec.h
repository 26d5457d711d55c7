#pragma once

#include "formats/quant/rounding.h"

namespace zubda::quant {

/// Writes group_bytes().
void pack_group(const Codebook& book, const Group& group, std::byte* out);

/// One row of a panel, turned back into the matrix's own columns.
void decode_row(const Codebook& book, const std::byte* panel, size_t row, std::span<float> out);

/// As kQuantizedFormats. Their encoders use no calibration data.
extern const std::array<Format, kQuantizedFormatCount> kFormats;

}  // namespace zubda::quant
