#pragma once

#include <memory>
#include <vector>

#include "memory/arena.h"

namespace zubda {

/// Buffers of one size, taken from an arena as they are first needed and then reused. They hold KV caches.
class PagePool {
 public:
  /// Returns to the pool with its last owner. The pool must outlive it.
  using Page = std::shared_ptr<const Buffer>;

  PagePool(Backend& backend, size_t page_bytes);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// An error if that would pass the limit.
  Page take();
  /// Gives all its memory back, if no page is in use.
  void release_if_unused();
  void limit_to(size_t pages) { limit_ = pages; }
  size_t pages_created() const { return created_; }
  /// The most memory that so many pages make resident.
  uint64_t footprint(size_t pages) const;
  size_t pages_in_use() const { return created_ - free_.size(); }

 private:
  size_t page_bytes_;
  size_t pages_per_slab_;
  Arena arena_;
  size_t limit_ = SIZE_MAX;
  size_t created_ = 0;
  std::vector<Buffer> free_;
};

}  // namespace zubda
