#include "formats/quant/codebook.h"

#include <cmath>

namespace zubda::quant {

Codebook::Codebook(FormatId format, int bit_count, std::span<const int8_t> levels, double error)
    : id(format), bits(bit_count), relative_error(error), levels_(levels) {
  const auto usable = levels.subspan(levels[0] == INT8_MIN ? 1 : 0);
  for (int slot = 0; slot < kSlots; ++slot) {
    const double middle = (slot + 0.5 - kSlots / 2.0) / 2;
    nearest_[slot] = std::ranges::min(usable, {}, [&](int8_t level) { return std::abs(level - middle); });
  }
  for (size_t code = 0; code < levels.size(); ++code)
    codes_[levels[code] + 128] = bits == 8 ? code ^ 0x80 : code;
}

std::span<const Codebook> Codebook::all() {
  static const Codebook books[] = {{FormatId::kQ3, 3, kLevels<3>, 2.8e-2},
                                   {FormatId::kQ4, 4, kLevels<4>, 6.8e-3},
                                   {FormatId::kQ5, 5, kLevels<5>, 1.7e-3},
                                   {FormatId::kQ6, 6, kLevels<6>, 5.5e-4},
                                   {FormatId::kQ8, 8, kLevels<8>, 3.5e-5}};
  return books;
}

const Codebook& Codebook::with_bits(int bits) { return *std::ranges::find(all(), bits, &Codebook::bits); }

}  // namespace zubda::quant
