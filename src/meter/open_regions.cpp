#include "meter/open_regions.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace zubda::meter {
namespace {

/// A thread that only waits counts as busy for this share of the time, so that waiting threads share equally.
constexpr double kWaitingWeight = 1e-3;
constexpr double kLeastSeconds = 1e-12;

/// Nothing once the thread has ended.
std::optional<double> read_thread_clock(clockid_t clock) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) return std::nullopt;
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

uint64_t OpenRegions::open(size_t path, std::optional<uint64_t> outer) {
  Thread& thread = threads_[std::this_thread::get_id()];
  pthread_getcpuclockid(pthread_self(), &thread.clock);
  thread.read_seconds = read_thread_clock(thread.clock).value_or(0);
  ++thread.regions;
  regions_.emplace(next_, Region{path, std::this_thread::get_id(), outer ? &regions_.at(*outer) : nullptr});
  return next_++;
}

OpenRegions::Region OpenRegions::close(uint64_t number) {
  const auto node = regions_.extract(number);
  Region& own = node.mapped();
  for (auto later = regions_.upper_bound(number); later != regions_.end(); ++later) {
    if (later->second.outer == &own) later->second.outer = own.outer;
  }
  if (--threads_[own.thread].regions == 0) threads_.erase(own.thread);
  return std::move(own);
}

std::optional<uint64_t> OpenRegions::latest_of_this_thread() const {
  for (auto region = regions_.rbegin(); region != regions_.rend(); ++region) {
    if (region->second.thread == std::this_thread::get_id()) return region->first;
  }
  return std::nullopt;
}

void OpenRegions::post(const Account& step, double outside_seconds) {
  for (auto& [id, thread] : threads_) thread.claims = thread.regions;
  size_t claims = regions_.size();
  for (auto& [number, region] : regions_) {
    region.claims = true;
    region.share = 0;
    if (region.outer == nullptr || region.outer->thread != region.thread) continue;
    if (!std::exchange(region.outer->claims, false)) continue;
    --threads_[region.thread].claims;
    --claims;
  }
  double weights = 0;
  for (auto& [id, thread] : threads_) {
    const double now = read_thread_clock(thread.clock).value_or(thread.read_seconds);
    thread.weight = std::max(now - std::exchange(thread.read_seconds, now), 0.0) +
                    kWaitingWeight * step.seconds + kLeastSeconds;
    weights += thread.weight;
  }
  const double outside = std::clamp(
      outside_seconds / std::max(step.cpu_seconds + step.remote_cpu_seconds, kLeastSeconds), 0.0, 1.0);
  // The innermost first, so that each has all of its share before it hands that outward.
  for (auto entry = regions_.rbegin(); entry != regions_.rend(); ++entry) {
    Region& region = entry->second;
    if (region.claims) {
      const Thread& thread = threads_[region.thread];
      region.share += (1 - outside) * thread.weight / weights / static_cast<double>(thread.claims) +
                      outside / static_cast<double>(claims);
    }
    if (region.outer != nullptr) region.outer->share += region.share;
    region.account.add(step, std::min(region.share, 1.0));
  }
}

}  // namespace zubda::meter
