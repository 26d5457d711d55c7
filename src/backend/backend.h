#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "backend/buffer.h"
#include "backend/kv_layout.h"
#include "backend/weights.h"

namespace zubda {

/// out = in x matrix^T + bias, or with `accumulate`, out += that.
struct Projection {
  const Matrix* matrix;
  Buffer bias;  ///< F32 [rows], padded like a row of activations; or empty.
  Rows out;
  bool accumulate = false;
};

struct RmsNorm {
  Buffer gain;  ///< F32 [width], padded like a row of activations.
  float epsilon = 0;
};

struct Attention {
  KvLayout layout;
  size_t query_heads;
  float scale;
};

/// The operations that models are written in. They take effect in the order of the calls, possibly later:
/// only read() waits. Host arguments are consumed before a call returns. Each output row depends on its own
/// input row alone (and in attend(), on the cache), to the bit.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The instruction set or the device.
  virtual std::string_view name() const = 0;

  virtual std::unique_ptr<Memory> allocate(size_t bytes) = 0;
  virtual void write(std::span<const std::byte> from, Buffer to) = 0;
  virtual void read(Buffer from, std::span<std::byte> to) = 0;
  virtual void copy(Buffer from, Buffer to) = 0;

  /// out[i] = table[ids[i]]
  virtual void embed(const Matrix& table, std::span<const int32_t> ids, Rows out) = 0;
  /// out[i] = in[indices[i]]. May be in place if the indices rise.
  virtual void gather(Rows in, std::span<const uint32_t> indices, Rows out) = 0;
  virtual void normalize(Rows in, const RmsNorm& norm, Rows out) = 0;
  /// Several projections of one input, in one pass.
  virtual void project(Rows in, std::span<const Projection> projections) = 0;
  /// gate.out = silu(gate) * up. `up.out` is not used.
  virtual void project_gated(Rows in, const Projection& gate, const Projection& up) = 0;

  /// In each head, turns the pairs (i, i + n) by the angles of that row: [cos x n, sin x n].
  virtual void rotate(Rows rows, size_t head_width, Rows angles) = 0;
  virtual void store_kv(Rows keys, Rows values, const KvLayout& layout, std::span<const KvSpan> spans) = 0;
  /// Causal attention over the pages, which already hold the spans' own positions.
  virtual void attend(Rows queries, const Attention& attention, std::span<const KvSpan> spans, Rows out) = 0;
};

}  // namespace zubda
