#include "memory/arena.h"

#include <algorithm>

namespace zubda {

Buffer Arena::take(size_t bytes) {
  const size_t room = padded(bytes);
  taken_bytes_ += room;
  if (backend_ == nullptr) return {nullptr, 0, bytes};
  if (room > free_.bytes) {
    const size_t size = std::max(room, slab_bytes_);
    free_ = {slabs_.emplace_back(backend_->allocate(size)).get(), 0, size};
  }
  const Buffer taken = free_.slice(0, bytes);
  free_ = free_.slice(room, free_.bytes - room);
  return taken;
}

}  // namespace zubda
