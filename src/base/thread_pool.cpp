#include "base/thread_pool.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/resources.h"
#include "base/stopwatch.h"

namespace zubda {
namespace {

/// Longer than the gap between two tokens' steps, since waking a sleeping thread costs tens of microseconds.
constexpr double kSpinSeconds = 2e-3;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns the new value.
uint32_t await_change(const std::atomic<uint32_t>& watched, uint32_t old) {
  for (const Stopwatch waited; waited.seconds() < kSpinSeconds; std::this_thread::yield()) {
    for (int spin = 0; spin < 256; ++spin) {
      if (const uint32_t now = watched.load(std::memory_order_acquire); now != old) return now;
      relax();
    }
  }
  watched.wait(old, std::memory_order_acquire);
  return watched.load(std::memory_order_acquire);
}

}  // namespace

ThreadPool::ThreadPool(size_t threads) : shares_(threads == 0 ? usable_cpus() : threads) {
  try {
    for (size_t thread = 1; thread < size(); ++thread)
      workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}; lower --threads", size(), error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++jobs_started_;
  jobs_started_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(size_t tasks, Task task) {
  if (tasks > UINT32_MAX) fail("a job of {} tasks is beyond the limit of {}", tasks, UINT32_MAX);
  if (tasks <= 1 || size() == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (size_t index = 0; index < tasks; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (size_t thread = 0; thread < size(); ++thread) {
    const uint64_t begin = divide_up(tasks * thread, size());
    const uint64_t end = divide_up(tasks * (thread + 1), size());
    shares_[thread].range.store(end << 32 | begin, std::memory_order_release);
  }
  ++jobs_started_;
  jobs_started_.notify_all();

  // The job ends with its last task, not with its last thread, so a thread without a CPU holds nothing up.
  take_tasks(0);
  for (uint32_t left = unfinished_.load(std::memory_order_acquire); left != 0;) {
    left = await_change(unfinished_, left);
  }
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  failed_.store(false, std::memory_order_relaxed);
  busy_.store(false, std::memory_order_release);
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::run_in_order(size_t tasks, Task task) {
  std::atomic<size_t> next = 0;
  run(std::min(tasks, size()), [&](size_t /*share*/, size_t thread) {
    try {
      for (size_t index = next++; index < tasks; index = next++) task(index, thread);
    } catch (...) {
      next = tasks;
      throw;
    }
  });
}

void ThreadPool::serve(size_t thread) {
  for (uint32_t seen = 0;;) {
    seen = await_change(jobs_started_, seen);
    if (stopping_) return;
    take_tasks(thread);
  }
}

void ThreadPool::take_tasks(size_t thread) {
  uint32_t finished = 0;
  for (size_t distance = 0; distance < size(); ++distance) {
    const bool own = distance == 0;
    std::atomic<uint64_t>& share = shares_[(thread + distance) % size()].range;
    for (uint64_t range = share.load(std::memory_order_relaxed);;) {
      const uint64_t begin = range & UINT32_MAX;
      const uint64_t end = range >> 32;
      if (begin == end) break;
      const uint64_t rest = own ? range + 1 : range - (uint64_t{1} << 32);
      if (!share.compare_exchange_weak(range, rest, std::memory_order_acquire, std::memory_order_relaxed))
        continue;
      range = rest;
      ++finished;
      try {
        // task_ is read only while holding a task, which keeps its job alive.
        if (!failed_.load(std::memory_order_relaxed)) (*task_)(own ? begin : end - 1, thread);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
    }
  }
  if (finished != 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

}  // namespace zubda
