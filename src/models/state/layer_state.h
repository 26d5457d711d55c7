#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "backend/buffer.h"

namespace zubda {

/// What one layer remembers of one sequence.
class LayerState {
 public:
  virtual ~LayerState() = default;

  virtual size_t length() const = 0;
  /// The most pages that extend() would add to those in use.
  virtual size_t pages_to_extend(size_t count) const = 0;
  /// Makes room for `count` more positions. Returns the buffers that the layer's step reads and writes, valid
  /// until the state next changes.
  virtual std::span<const Buffer> extend(size_t count) = 0;
  /// A state that forgets old positions cannot go back far. It can always undo its last extend(), or go back
  /// to 0.
  virtual bool can_return_to(size_t length) const = 0;
  /// Forgets the positions from `length` on.
  virtual void truncate(size_t length) = 0;
  /// A state of the first `length` positions, which shares memory with this one until either changes.
  virtual std::unique_ptr<LayerState> share_prefix(size_t length) const = 0;

  /// Positions [begin, end) as bytes, for append_exported() on a state of length `begin`.
  virtual std::vector<std::byte> export_range(size_t begin, size_t end) const = 0;
  virtual void append_exported(std::span<const std::byte> bytes) = 0;
};

}  // namespace zubda
