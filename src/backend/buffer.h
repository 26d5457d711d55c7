#pragma once

#include <cstddef>

#include "base/bits.h"
#include "formats/format.h"

namespace zubda {

/// One allocation of a back end. Only that back end knows what is behind it.
class Memory {
 public:
  virtual ~Memory() = default;
};

/// A part of an allocation.
struct Buffer {
  Memory* memory = nullptr;
  size_t offset = 0;
  size_t bytes = 0;

  bool empty() const { return bytes == 0; }
  Buffer slice(size_t from, size_t length) const { return {memory, offset + from, length}; }
};

/// F32 activations, [count][width]. Rows are padded to whole panels, with values that nothing reads.
struct Rows {
  Buffer buffer;
  size_t count = 0;
  size_t width = 0;

  static size_t bytes_for(size_t count, size_t width) {
    return count * round_up(width, kPanelRows) * sizeof(float);
  }

  /// In floats.
  size_t stride() const { return round_up(width, kPanelRows); }
  Rows slice(size_t first, size_t rows) const {
    return {buffer.slice(bytes_for(first, width), bytes_for(rows, width)), rows, width};
  }
  Rows first(size_t rows) const { return slice(0, rows); }
};

}  // namespace zubda
