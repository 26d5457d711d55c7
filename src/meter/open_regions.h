#pragma once

#include <ctime>
#include <map>
#include <thread>

#include "meter/sampler.h"

namespace zubda::meter {

/// The regions of a meter that have not yet stopped, and how they share what is used meanwhile.
class OpenRegions {
 public:
  struct Region {
    size_t path;  ///< The caller's number for it.
    std::thread::id thread;
    Region* outer;
    Account account = {};
    // While a step is shared out.
    bool claims = false;
    double share = 0;
  };

  /// On the calling thread. Returns its number.
  uint64_t open(size_t path, std::optional<uint64_t> outer);
  /// Those within it pass to the region that it lay within.
  Region close(uint64_t number);
  size_t path_of(uint64_t number) const { return regions_.at(number).path; }
  std::optional<uint64_t> latest_of_this_thread() const;

  /// Shares out a step, in which no region opened or closed. `outside_seconds` is the part of its CPU time
  /// that other processes took.
  ///
  /// On each thread the innermost regions claim equal parts of that thread's CPU time. The process's other
  /// threads are taken to work for them in the same proportions, and other processes for all alike.
  void post(const Account& step, double outside_seconds);

 private:
  struct Thread {
    clockid_t clock = {};
    double read_seconds = 0;
    size_t regions = 0;
    // While a step is shared out.
    size_t claims = 0;
    double weight = 0;
  };

  std::map<uint64_t, Region> regions_;  ///< An outer one has a lower number.
  std::map<std::thread::id, Thread> threads_;
  uint64_t next_ = 0;
};

}  // namespace zubda::meter
