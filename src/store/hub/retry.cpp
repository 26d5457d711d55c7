#include "store/hub/retry.h"

#include <cmath>
#include <thread>

#include "base/interrupt.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/units.h"

namespace zubda::hub {

constexpr double kFirstWaitSeconds = 0.25;
constexpr double kLongestWaitSeconds = 600;  // The hub counts requests in windows of five minutes.

void Backoff::wait_after(const TransientError& error) {
  const double seconds = error.retry_after_seconds.value_or(std::ldexp(kFirstWaitSeconds, failures_));
  if (seconds > kLongestWaitSeconds)
    throw Unreachable(fmt::format("{}, and asks for a wait of {}", error.what(), format_duration(seconds)));
  if (++failures_ >= attempts_) throw Unreachable(error.what());
  if (seconds >= 1) note("{}; trying again in {}", error.what(), format_duration(seconds));
  pause_for(seconds);
}

void pause_for(double seconds) {
  for (const Stopwatch clock; !interrupted() && clock.seconds() < seconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  throw_if_interrupted();
}

}  // namespace zubda::hub
