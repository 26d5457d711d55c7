#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "base/interrupt.h"
#include "zubda/error.h"

namespace zubda::server {

/// A lock that is given in the order of asking, and for which a request stops waiting when its client leaves.
class FairMutex {
 public:
  /// Waits, or throws Interrupted.
  void lock() {
    std::unique_lock held(mutex_);
    const auto ticket = line_.emplace(line_.end());
    while (!moved_.wait_for(held, std::chrono::milliseconds(50), [&] { return ticket == line_.begin(); })) {
      if (!interrupted()) continue;
      line_.erase(ticket);
      throw Interrupted();
    }
  }

  void unlock() {
    const std::lock_guard held(mutex_);
    line_.pop_front();
    moved_.notify_all();
  }

 private:
  struct Ticket {};

  std::mutex mutex_;
  std::condition_variable moved_;
  std::list<Ticket> line_;
};

}  // namespace zubda::server
