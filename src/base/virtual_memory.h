#pragma once

#include <cstddef>

#include "base/bits.h"

namespace zubda {

constexpr size_t kHugePageBytes = 2 << 20;

/// Zeroed, page-aligned memory that takes room only as it is touched. Large blocks ask for huge pages.
class VirtualMemory {
 public:
  VirtualMemory() = default;
  explicit VirtualMemory(size_t bytes);
  VirtualMemory(VirtualMemory&& other) noexcept;
  VirtualMemory& operator=(VirtualMemory&& other) noexcept;
  ~VirtualMemory();

  /// The most that becomes resident when the first `bytes` of a block are touched.
  static constexpr size_t footprint(size_t bytes) { return round_up(bytes, kHugePageBytes); }
  /// The same when all of a block of this size is touched. A small one has no huge pages.
  static constexpr size_t block_footprint(size_t bytes) {
    return bytes < kHugePageBytes ? bytes : footprint(bytes);
  }
  /// The most of a block that can be touched within a footprint of `bytes`.
  static constexpr size_t usable_within(size_t bytes) { return bytes / kHugePageBytes * kHugePageBytes; }
  /// Gives the system back what lies from `offset` on, which is a multiple of kHugePageBytes.
  void release_from(size_t offset) const;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  /// Room for `count` values, for use as scratch: growing discards what was there.
  template <typename T>
  T* at_least(size_t count) {
    if (count * sizeof(T) > size_) *this = VirtualMemory(count * sizeof(T));
    return reinterpret_cast<T*>(data_);
  }

 private:
  std::byte* mapping_ = nullptr;
  size_t mapping_size_ = 0;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace zubda
