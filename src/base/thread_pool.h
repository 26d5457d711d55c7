#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

#include "base/bits.h"
#include "base/function_ref.h"

namespace zubda {

constexpr size_t kMaxThreads = 1024;

/// Runs numbered tasks on a fixed set of threads, the caller among them. Each thread starts on its own
/// consecutive share, so that it streams through memory, then takes from the far end of the others' shares.
/// Threads spin briefly between jobs, then sleep.
class ThreadPool {
 public:
  using Task = FunctionRef<void(size_t task, size_t thread)>;

  /// 0 means one thread for each usable CPU.
  explicit ThreadPool(size_t threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  size_t size() const { return shares_.size(); }

  /// Returns when all tasks are done. If one throws, those not yet begun are skipped and the exception is
  /// rethrown here. A caller that finds the pool busy runs its tasks itself, as thread 0, so that models
  /// which share the pool never wait for each other.
  void run(size_t tasks, Task task);
  /// The same, but tasks begin in the order of their numbers.
  void run_in_order(size_t tasks, Task task);

 private:
  /// The tasks [begin, end) not yet taken, as end << 32 | begin.
  struct alignas(2 * kCacheLineBytes) Share {
    std::atomic<uint64_t> range{0};
  };

  void serve(size_t thread);
  void take_tasks(size_t thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  const Task* task_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> failed_{false};
  std::atomic<bool> stopping_{false};
  alignas(2 * kCacheLineBytes) std::atomic<uint32_t> jobs_started_{0};
  alignas(2 * kCacheLineBytes) std::atomic<uint32_t> unfinished_{0};
};

}  // namespace zubda
