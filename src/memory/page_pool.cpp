#include "memory/page_pool.h"

#include "base/error.h"
#include "base/units.h"
#include "base/virtual_memory.h"

namespace zubda {

PagePool::PagePool(Backend& backend, size_t page_bytes)
    : page_bytes_(page_bytes),
      pages_per_slab_(divide_up(size_t{256} << 20, Arena::padded(page_bytes))),
      arena_(backend, pages_per_slab_ * Arena::padded(page_bytes)) {}

uint64_t PagePool::footprint(size_t pages) const {
  constexpr size_t kBookkeepingBytes = 192;
  const auto slab = [&](size_t count) {
    return VirtualMemory::footprint(count * Arena::padded(page_bytes_));
  };
  return pages / pages_per_slab_ * slab(pages_per_slab_) + slab(pages % pages_per_slab_) +
         pages * kBookkeepingBytes;
}

void PagePool::release_if_unused() {
  if (pages_in_use() != 0) return;
  free_.clear();
  created_ = 0;
  arena_.clear();
}

PagePool::Page PagePool::take() {
  if (free_.empty()) {
    if (created_ >= limit_) {
      fail(
          "the KV cache has filled the {} that the memory budget leaves it; raise --ram, or use fewer or "
          "shorter sequences",
          format_bytes(created_ * page_bytes_));
    }
    free_.reserve(std::bit_ceil(created_ + 1));  // So that giving a page back never allocates.
    free_.push_back(arena_.take(page_bytes_));
    ++created_;
  }
  const auto* page = new Buffer(free_.back());
  free_.pop_back();
  return {page, [this](const Buffer* unused) {
            free_.push_back(*unused);
            delete unused;
          }};
}

}  // namespace zubda
