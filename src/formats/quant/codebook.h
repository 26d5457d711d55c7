#pragma once

#include <algorithm>
#include <span>

#include "formats/quant/layout.h"

namespace zubda::quant {

/// One of the quantized formats, as its encoders need it.
class Codebook : public QuantizedFormat {
 public:
  /// As kQuantizedFormats.
  static std::span<const Codebook> all();
  static const Codebook& of(FormatId id) { return all()[quantized_row(id)]; }

  Codebook(const QuantizedFormat& format, std::span<const int8_t> levels);

  /// An index for nearest(): `value`, in units of the scale, to half a level.
  [[gnu::always_inline]] static int32_t slot_of(float value) {
    return static_cast<int32_t>(std::min(kSlots - 1.0F, std::max(0.0F, 2 * value + kSlots / 2.0F)));
  }
  [[gnu::always_inline]] float nearest(int32_t slot) const { return nearest_[slot]; }
  /// In a trellis, these two have a level's index in place of a code.
  uint8_t code_of(int8_t level) const { return codes_[level + 128]; }
  int8_t level_of(uint8_t code) const { return levels_[bits == 8 ? code ^ 0x80 : code]; }
  /// The level farthest from zero, which is negative.
  float extreme() const { return nearest_[0]; }

 private:
  static constexpr int kSlots = 512;
  std::span<const int8_t> levels_;
  std::array<float, kSlots> nearest_;
  std::array<uint8_t, 256> codes_{};
};

}  // namespace zubda::quant
