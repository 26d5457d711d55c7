#include "encoders/running/latency.h"

#include "base/stopwatch.h"

namespace zubda::encoders {

std::vector<double> time_runs(Runner& runner, std::span<const Item> items, size_t repeats) {
  std::vector<double> seconds;
  while (seconds.size() < repeats) {
    const Stopwatch clock;
    runner.run(items, runner.graph().nodes.size() - 1);
    seconds.push_back(clock.seconds());
  }
  return seconds;
}

}  // namespace zubda::encoders
