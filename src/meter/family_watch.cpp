#include "meter/family_watch.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <unordered_set>

namespace zubda::meter {

FamilyWatch::FamilyWatch(int process) {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  began_ = static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
  began_ -= 1 / static_cast<double>(sysconf(_SC_CLK_TCK));  // A process's start is rounded down to a tick.
  if (const std::optional<ProcessTimes> times = times_of(process)) members_.push_back(*times);
  look();
}

double FamilyWatch::look() {
  double own = 0;
  double reaped = 0;  // A parent gains the whole life of a child that it waits for.
  double gone = 0;
  std::vector<ProcessTimes> living;
  std::unordered_set<int> known;
  const auto add = [&](const ProcessTimes& now, const ProcessTimes& before) {
    own += now.own_seconds - before.own_seconds;
    reaped += now.reaped_seconds - before.reaped_seconds;
    living.push_back(now);
    known.insert(now.process);
  };
  for (const ProcessTimes& before : members_) {
    if (const std::optional<ProcessTimes> now = times_of(before.process); now && now->start == before.start)
      add(*now, before);
    else
      gone += before.own_seconds + before.reaped_seconds;
  }
  for (size_t next = 0; next < living.size(); ++next) {
    for (const int child : children_of(living[next].process)) {
      if (known.contains(child)) continue;
      if (const std::optional<ProcessTimes> now = times_of(child))
        add(*now, now->start < began_ ? *now : ProcessTimes());
    }
  }
  members_ = std::move(living);
  // A child that goes after its parent was read shows there at the next look, or never if another reaps it.
  const double fresh = std::max(0.0, reaped - owed_);
  owed_ = std::max(0.0, gone - fresh);
  return own + std::max(0.0, fresh - gone);
}

}  // namespace zubda::meter
