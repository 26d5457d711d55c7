#pragma once

#include "base/thread_pool.h"
#include "memory/memory_budget.h"

namespace zubda {
namespace gpu {
class Device;
}

/// None of these changes a bit of any result.
struct RuntimeOptions {
  size_t threads = 0;  ///< 0: one for each usable CPU.
  /// The most memory for the whole process. Default: nearly all that is available.
  std::optional<uint64_t> ram = {};
  /// The most of a device's memory. Default: nearly all that is free.
  std::optional<uint64_t> vram = {};
};

/// The threads and the memory budgets that a process's models and requests share. It must outlive them.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {})
      : pool(options.threads), ram(MemoryBudget::of_ram(options.ram)), asked_vram_(options.vram) {}

  /// Reserves what the process holds now and `to_come`, or `usual` if that is more, in place of the last such
  /// count. Call it before a model loads. Returns how much of the reservation will not be needed.
  uint64_t count_process(uint64_t to_come = 0, uint64_t usual = 0);
  /// Whether that count was of what the process held, which varies from run to run, and not `usual`.
  bool process_is_measured() const { return process_is_measured_; }
  /// Settled at the first call. A runtime has at most one device.
  MemoryBudget& vram(gpu::Device& device);

  ThreadPool pool;
  MemoryBudget ram;

 private:
  std::optional<uint64_t> asked_vram_;
  std::optional<MemoryBudget> vram_;
  Reservation process_;
  bool process_is_measured_ = false;
};

}  // namespace zubda
