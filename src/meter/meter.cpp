#include "zubda/meter.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/heap_account.h"
#include "base/resources.h"
#include "base/stopwatch.h"
#include "meter/family_watch.h"
#include "meter/open_regions.h"

namespace zubda {

/// Names that hold a counter would make memory grow without end.
constexpr size_t kMostPaths = 4096;

struct Meter::State {
  struct Sum {
    std::string path;
    uint64_t count = 0;
    meter::Account account = {};
  };

  explicit State(const MeterOptions& given)
      : options(given), proc(meter::Roots(given.sysfs_root).proc), sampler(meter::Machine::find(given)) {
    if (given.other_process) watched.emplace(*given.other_process);
  }

  /// Accounts begin and end only at edges, so CPU times are read only there. Returns the CPU time of the
  /// job's other processes since the last.
  double read_edge() {
    step.add(sampler.sample(clock.seconds()));
    const MeterOptions::Helpers helpers =
        options.helper_seconds ? options.helper_seconds() : MeterOptions::Helpers();
    const auto since = [](double& last, double now) { return now - std::exchange(last, now); };
    const double own = since(clocks.cpu_seconds, options.counts_this_process ? cpu_seconds() : 0);
    const double others = since(others_seconds, meter::descendants_cpu_seconds() + helpers.here) +
                          (watched ? watched->look() : 0);
    step.cpu_seconds = own + others;
    step.spare_cpu_seconds = std::max(0.0, static_cast<double>(options.held_cpus) * step.seconds - own);
    step.remote_cpu_seconds = since(clocks.remote_cpu_seconds, helpers.on_other_hosts);
    step.machine_cpu_seconds = since(clocks.machine_cpu_seconds, meter::machine_cpu_seconds(proc));
    return others + step.remote_cpu_seconds;
  }

  void catch_up() {
    if (!running) return;
    // A request's limit on memory must not leave a step half counted, or a region open for ever.
    const HeapAccount::Scope uncharged(nullptr);
    const double outside_seconds = read_edge();
    open.post(step, outside_seconds);
    total.add(std::exchange(step, {}));
  }

  void keep_sampling(const std::stop_token& ending) {
    std::unique_lock lock(mutex);
    while (!ending.stop_requested()) {
      std::condition_variable_any().wait_for(lock, ending, std::chrono::duration<double>(sampler.period()),
                                             [] { return false; });
      if (running) step.add(sampler.sample(clock.seconds()));
    }
  }

  /// A forked child lacks the sampling thread, and may have the mutex locked for ever.
  bool forked() const { return process != process_id(); }

  std::unique_lock<std::mutex> lock_here() {
    if (forked())
      fail_usage("the meter was made before a fork, and counts this child; read it in the parent");
    return std::unique_lock(mutex);
  }

  const int process = process_id();
  const MeterOptions options;
  const Path proc;
  const Stopwatch clock;
  std::mutex mutex;
  meter::Sampler sampler;
  bool running = false;
  meter::Account clocks;
  double others_seconds = 0;
  std::optional<meter::FamilyWatch> watched;
  meter::Account step;  ///< Since the last edge.
  meter::Account total;
  std::vector<Sum> sums;
  meter::OpenRegions open;
  std::jthread thread;
};

Meter::Meter(const MeterOptions& options)
    : state_(new State(options), [](State* state) {
        if (!state->forked()) delete state;
      }) {
  start();
  if (state_->sampler.has_sensors())
    state_->thread =
        std::jthread([state = state_.get()](const std::stop_token& ending) { state->keep_sampling(ending); });
}

Meter::~Meter() {
  if (state_->forked()) return;
  stop();
  state_->thread = {};
}

void Meter::start() {
  const std::unique_lock lock = state_->lock_here();
  if (std::exchange(state_->running, true)) return;
  state_->sampler.forget();
  state_->read_edge();
  state_->step = {};
}

void Meter::stop() {
  if (state_->forked()) return;
  const std::lock_guard lock(state_->mutex);
  state_->catch_up();
  state_->running = false;
}

Meter::Region Meter::region(std::string_view name) {
  const std::unique_lock lock = state_->lock_here();
  return open_region(name, state_->open.latest_of_this_thread());
}

Meter::Region Meter::region(std::string_view name, const Region* outer) {
  const std::unique_lock lock = state_->lock_here();
  const bool is_open = outer != nullptr && outer->state_ == state_;
  return open_region(name, is_open ? std::optional(outer->number_) : std::nullopt);
}

Meter::Region Meter::open_region(std::string_view name, std::optional<uint64_t> outer) {
  const HeapAccount::Scope uncharged(nullptr);
  std::vector<State::Sum>& sums = state_->sums;
  const std::string path =
      outer ? fmt::format("{}/{}", sums[state_->open.path_of(*outer)].path, name) : std::string(name);
  const size_t sum = std::ranges::find(sums, path, &State::Sum::path) - sums.begin();
  if (sum == kMostPaths)
    fail("a meter has at most {} different regions; give repeated work one name", kMostPaths);
  if (sum == sums.size()) sums.push_back({path});
  state_->catch_up();
  Region region;
  region.state_ = state_;
  region.number_ = state_->open.open(sum, outer);
  return region;
}

Meter::Region& Meter::Region::operator=(Region&& other) noexcept {
  if (this == &other) return *this;
  stop();
  state_ = std::move(other.state_);
  number_ = other.number_;
  usage_ = std::move(other.usage_);
  return *this;
}

const Usage& Meter::Region::stop() {
  if (const std::shared_ptr<State> state = std::move(state_); state && !state->forked()) {
    const HeapAccount::Scope uncharged(nullptr);
    const std::lock_guard lock(state->mutex);
    state->catch_up();
    const meter::OpenRegions::Region own = state->open.close(number_);
    ++state->sums[own.path].count;
    state->sums[own.path].account.add(own.account);
    usage_ = usage_of(own.account, state->sampler);
  }
  return usage_;
}

Usage Meter::total() const {
  const std::unique_lock lock = state_->lock_here();
  state_->catch_up();
  return usage_of(state_->total, state_->sampler);
}

std::vector<RegionUsage> Meter::regions() const {
  const std::unique_lock lock = state_->lock_here();
  std::vector<RegionUsage> found;
  for (const auto& [path, count, account] : state_->sums) {
    if (count != 0) found.push_back({path, count, usage_of(account, state_->sampler)});
  }
  return found;
}

}  // namespace zubda
