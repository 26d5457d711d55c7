#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace zubda {

/// A level of memory that holds runs, and copies them up to the next level while that computes.
/// start_copy() and take_ended() are called one at a time. So is await(), but start_copy() may overlap it.
class Tier {
 public:
  virtual ~Tier() = default;

  /// False if nothing is under way, and finish() will do all the work.
  virtual bool start_copy(size_t run, std::byte* room) = 0;
  /// Returns when a copy has ended, or sooner. One must be under way.
  virtual void await() = 0;
  virtual std::optional<size_t> take_ended() = 0;
  /// Checks and converts a copy that has ended, or throws. The run then lies within `room`. Thread-safe.
  virtual std::span<const std::byte> finish(size_t run, std::byte* room) = 0;
};

}  // namespace zubda
