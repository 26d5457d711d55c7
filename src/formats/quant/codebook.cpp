#include "formats/quant/codebook.h"

#include <cmath>

namespace zubda::quant {

Codebook::Codebook(const QuantizedFormat& format, std::span<const int8_t> levels)
    : QuantizedFormat(format), levels_(levels) {
  const auto usable = levels.subspan(levels[0] == INT8_MIN ? 1 : 0);
  for (int slot = 0; slot < kSlots; ++slot) {
    const double middle = (slot + 0.5 - kSlots / 2.0) / 2;
    nearest_[slot] = std::ranges::min(usable, {}, [&](int8_t level) { return std::abs(level - middle); });
  }
  for (size_t code = 0; code < levels.size(); ++code)
    codes_[levels[code] + 128] = bits == 8 ? code ^ 0x80 : code;
}

std::span<const Codebook> Codebook::all() {
  static const auto books = for_each_quantized_format([]<size_t kRow>() {
    constexpr QuantizedFormat kFormat = kQuantizedFormats[kRow];
    if constexpr (kFormat.is_trellis) {
      return Codebook(kFormat, kTrellisLevels<kFormat.bits>);
    } else {
      return Codebook(kFormat, kLevels<kFormat.bits>);
    }
  });
  return books;
}

}  // namespace zubda::quant
