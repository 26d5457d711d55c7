#include "memory/memory_budget.h"

#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"

namespace zubda {

uint64_t MemoryBudget::available_ram() { return of_ram({}).capacity(); }

MemoryBudget MemoryBudget::of_ram(std::optional<uint64_t> ram) {
  const std::optional<uint64_t> available = available_memory_bytes();
  if (!available) return {ram.value_or(UINT64_MAX / 2), ram.has_value()};
  const uint64_t all = *available + resident_bytes();
  // A budget as large as the cgroup's limit must stand, though the two are not counted quite alike, and the
  // limit is cut to whole pages.
  if (ram && *ram <= std::min(all + all / 32 + (16 << 20),
                              cgroup_memory_limit().value_or(UINT64_MAX / 2) + (64 << 10)))
    return {*ram, true};
  const uint64_t budget = all - all / 16;
  if (ram)
    note("Only {} of memory is available, so the budget is {}", format_bytes(all), format_bytes(budget));
  return {budget, ram.has_value()};
}

Reservation MemoryBudget::reserve(uint64_t least, uint64_t ample) {
  for (uint64_t before = taken_;;) {
    const uint64_t bytes = std::max(least, std::min(ample, capacity_ - std::min(capacity_, before)));
    if (taken_.compare_exchange_weak(before, before + bytes)) return {&taken_, {bytes}};
  }
}

}  // namespace zubda
