#pragma once

#include <array>
#include <condition_variable>
#include <mutex>

#include "base/thread_pool.h"

namespace zubda {

/// Runs numbered items on every thread, in rising order and one per thread at a time, so that memory stays
/// bounded. The parts of an item that must follow the previous item's, such as hashing or appending, go
/// through in_turn(). Polls for Ctrl-C.
class OrderedStream {
 public:
  static constexpr size_t kStages = 2;

  void run(ThreadPool& pool, size_t items, FunctionRef<void(size_t item, size_t thread)> work);

  /// Runs `action` once all earlier items have passed `stage`. If any item uses a stage, all must.
  void in_turn(size_t stage, size_t item, FunctionRef<void()> action);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<size_t, kStages> turns_{};
  std::atomic<bool> abandoned_ = false;
};

}  // namespace zubda
