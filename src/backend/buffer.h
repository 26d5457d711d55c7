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

/// F32 activations, [count][width], or some columns of them.
struct Rows {
  Rows() = default;
  /// Rows are padded to whole panels, with values that nothing reads.
  Rows(Buffer memory, size_t row_count, size_t row_width)
      : buffer(memory), count(row_count), width(row_width), stride(round_up(row_width, kPanelRows)) {}

  static size_t bytes_for(size_t count, size_t width) {
    return count * round_up(width, kPanelRows) * sizeof(float);
  }

  Rows slice(size_t first, size_t rows) const { return part(first * stride, rows, width); }
  Rows first(size_t rows) const { return slice(0, rows); }
  Rows columns(size_t first, size_t columns) const { return part(first, count, columns); }

  Buffer buffer;
  size_t count = 0;
  size_t width = 0;
  size_t stride = 0;  ///< In floats.

 private:
  Rows part(size_t offset, size_t rows, size_t columns) const {
    const size_t floats = rows == 0 ? 0 : (rows - 1) * stride + columns;
    Rows made(buffer.slice(offset * sizeof(float), floats * sizeof(float)), rows, columns);
    made.stride = stride;
    return made;
  }
};

}  // namespace zubda
