#include "engine/runtime.h"

#include "backend/gpu/device.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"

namespace zubda {

uint64_t Runtime::count_process(uint64_t to_come, uint64_t usual) {
  release_freed_memory();
  const uint64_t needed = resident_bytes() + to_come;
  process_is_measured_ = needed > usual;
  process_ = ram.reserve(std::max(usual, needed));
  return bytes_of(process_) - needed;
}

MemoryBudget& Runtime::vram(gpu::Device& device) {
  if (vram_) return *vram_;
  const gpu::DeviceFacts& facts = device.facts();
  uint64_t free = device.free_bytes();
  // Two allocations are left for the arena to grow by.
  if (facts.most_allocations != SIZE_MAX)
    free = std::min(free, (facts.most_allocations - 2) * facts.largest_allocation);
  if (facts.integrated) free = std::min(free, available_memory_bytes().value_or(free) / 8 * 7);
  // The driver needs some for its graphs, and for kernels that it loads later.
  const uint64_t budget = free - free / 32;
  if (asked_vram_ && *asked_vram_ <= budget) return vram_.emplace(*asked_vram_, true);
  if (asked_vram_)
    note("Only {} of {} is free, so its budget is {}", format_bytes(free), facts.id, format_bytes(budget));
  return vram_.emplace(budget, false);
}

}  // namespace zubda
