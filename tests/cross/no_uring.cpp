// The cross build has no liburing.
#include <cerrno>

#include "memory/read_queue.h"

std::unique_ptr<zubda::ReadQueue> zubda::make_uring_queue(size_t /*depth*/) {
  errno = ENOSYS;
  return nullptr;
}
