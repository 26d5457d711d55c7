#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/dtype.h"

namespace zubda {

/// A matrix is stored as panels of this many rows, column after column, so that each SIMD lane owns one
/// output row. Taller panels would leave small matrices with too few to share evenly among threads.
constexpr size_t kPanelRows = 32;

/// Stored in files: never renumber.
enum class FormatId : uint8_t {
  kBF16 = 0,
  kF16 = 1,
  kF32 = 2,
  kExact = 3,
  kQ3 = 4,
  kQ4 = 5,
  kQ5 = 6,
  kQ6 = 7,
  kQ8 = 8
};
constexpr size_t kFormatCount = 9;
/// The rest are quantized, and multiply quantized activations.
constexpr size_t kFloatFormatCount = 4;

struct PanelShape {
  size_t rows;  ///< At most kPanelRows. A shorter panel is padded with rows whose results are dropped.
  size_t columns;
};

/// A codec for one panel. `values` is row-major [rows][columns], in `type`.
struct Format {
  FormatId id;
  std::string_view name;
  DType type;
  /// Returns the bytes written, or 0 if the panel would be no smaller than in plain form.
  /// `panel` has room for RunLayout::max_panel_bytes().
  size_t (*encode)(const std::byte* values, PanelShape shape, std::byte* panel);
  void (*decode)(const std::byte* panel, PanelShape shape, std::byte* values);
  /// Whether reading a panel of `columns` stays within these bytes.
  bool (*fits)(std::span<const std::byte> panel, size_t columns);
  int quantized_bits = 0;
};

const Format& format_of(FormatId id);

/// The format that keeps `type` as it is, or null if there is none.
const Format* plain_format(DType type);
/// The smallest format that keeps every bit of `type`, or null if there is none.
const Format* lossless_format(DType type);

size_t plain_panel_bytes(DType type, size_t columns);

}  // namespace zubda
