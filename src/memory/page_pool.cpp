#include "memory/page_pool.h"

namespace zubda {

PagePool::Page PagePool::take() {
  if (free_.empty()) {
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
