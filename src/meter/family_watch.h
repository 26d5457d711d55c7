#pragma once

#include <vector>

#include "meter/sysfs.h"

namespace zubda::meter {

/// Follows the CPU time of a process that is not ours, and of its descendants, even once they are orphans.
class FamilyWatch {
 public:
  explicit FamilyWatch(int process);

  /// The CPU seconds since the last look.
  double look();

 private:
  double began_;                       ///< In seconds since boot.
  std::vector<ProcessTimes> members_;  ///< Each parent before its children.
  /// The time of members that have just gone, which is counted already but has yet to reach their parents.
  double owed_ = 0;
};

}  // namespace zubda::meter
