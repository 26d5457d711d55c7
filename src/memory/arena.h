#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace zubda {

/// Hands out back-end buffers that last as long as the arena.
class Arena {
 public:
  explicit Arena(Backend& backend) : backend_(backend) {}

  Buffer take(size_t bytes);
  Rows take_rows(size_t count, size_t width) { return {take(Rows::bytes_for(count, width)), count, width}; }

 private:
  Backend& backend_;
  std::vector<std::unique_ptr<Memory>> slabs_;
  Buffer free_;
};

}  // namespace zubda
