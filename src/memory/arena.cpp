#include "memory/arena.h"

#include <algorithm>

namespace zubda {

Buffer Arena::take(size_t bytes) {
  constexpr size_t kSlabBytes = 64 << 20;
  constexpr size_t kAlignment = 256;
  const size_t padded = round_up(bytes, kAlignment);
  if (padded > free_.bytes) {
    const size_t size = std::max(padded, kSlabBytes);
    free_ = {slabs_.emplace_back(backend_.allocate(size)).get(), 0, size};
  }
  const Buffer taken = free_.slice(0, bytes);
  free_ = free_.slice(padded, free_.bytes - padded);
  return taken;
}

}  // namespace zubda
