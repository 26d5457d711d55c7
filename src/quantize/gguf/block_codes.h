#pragma once

#include <cstdint>

namespace zubda::gguf {

/// One block of one row, before it is packed. formats/blocks has the layouts.
struct BlockCodes {
  uint16_t scale, minimum;          ///< F16
  int8_t scales[16], minimums[16];  ///< By span: multiples of those.
  uint8_t codes[256];               ///< From 0 for the lowest level.
};

}  // namespace zubda::gguf
