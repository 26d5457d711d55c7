#pragma once

#include <memory>
#include <vector>

#include "memory/arena.h"

namespace zubda {

/// Buffers of one size, taken from an arena as they are first needed and then reused.
class PagePool {
 public:
  /// Returns to the pool with its last owner. The pool must outlive it.
  using Page = std::shared_ptr<const Buffer>;

  PagePool(Arena& arena, size_t page_bytes) : arena_(arena), page_bytes_(page_bytes) {}
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  Page take();
  size_t pages_in_use() const { return created_ - free_.size(); }

 private:
  Arena& arena_;
  size_t page_bytes_;
  size_t created_ = 0;
  std::vector<Buffer> free_;
};

}  // namespace zubda
