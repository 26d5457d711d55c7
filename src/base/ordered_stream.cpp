#include "base/ordered_stream.h"

#include "base/interrupt.h"

namespace zubda {
namespace {

/// Unwinds an item whose turn will never come, because an earlier one failed.
struct Abandoned {};

}  // namespace

void OrderedStream::run(ThreadPool& pool, size_t items, FunctionRef<void(size_t item, size_t thread)> work) {
  std::atomic<size_t> next = 0;
  pool.run(pool.size(), [&](size_t /*task*/, size_t thread) {
    try {
      for (size_t item = next++; item < items && !abandoned_; item = next++) {
        throw_if_interrupted();
        work(item, thread);
      }
    } catch (const Abandoned&) {
      return;
    } catch (...) {
      const std::lock_guard lock(mutex_);
      abandoned_ = true;
      changed_.notify_all();
      throw;
    }
  });
}

void OrderedStream::in_turn(size_t stage, size_t item, FunctionRef<void()> action) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return turns_[stage] == item || abandoned_; });
  if (abandoned_) throw Abandoned();
  lock.unlock();
  action();
  lock.lock();
  ++turns_[stage];
  changed_.notify_all();
}

}  // namespace zubda
