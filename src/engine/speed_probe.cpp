#include "engine/speed_probe.h"

#include <cmath>

#include "memory/disk_tier.h"
#include "memory/pager.h"

namespace zubda {
namespace {

/// Takes runs from all over the files through a ring, as streaming does.
class DiskProbe {
 public:
  DiskProbe(Assembly& model, size_t ring_slots)
      : table_(model.weights.table()),
        pool_(model.pool),
        disk_(table_, ring_slots + pool_.size(), pool_.size(), nullptr),
        pager_(disk_, Slots(table_.size(), ring_slots, DiskTier::most_room_bytes(table_)), table_.size(),
               nullptr) {
    for (const size_t run :
         Placement(table_, std::vector(table_.matrices().size(), Role::kDense), 0).pinning_order)
      needs_.push_back({run, 1, 1});
  }

  /// Goes on until at least `bytes` have been taken in all.
  void take_until(double bytes) {
    while (taken_bytes < bytes) {
      if (next_ == 0) pager_.expect(needs_, 1);
      const size_t first = next_;
      for (; next_ < needs_.size() && taken_bytes < bytes; ++next_)
        taken_bytes += static_cast<double>(table_.file_bytes(needs_[next_].run));
      pool_.run_in_order(next_ - first, [&](size_t task, size_t /*thread*/) {
        pager_.borrow(needs_[first + task].run);
        pager_.give_back(needs_[first + task].run);
      });
      next_ %= needs_.size();
    }
  }

  double bytes_per_s() {
    constexpr double kSeconds = 0.8;
    constexpr double kStepBytes = 16e6;
    const Stopwatch clock;
    while (clock.seconds() < kSeconds && (taken_bytes == 0 || next_ != 0))
      take_until(taken_bytes + kStepBytes);
    return static_cast<double>(disk_.bytes_read()) / clock.seconds();
  }

  double taken_bytes = 0;

 private:
  const RunTable& table_;
  ThreadPool& pool_;
  DiskTier disk_;
  Pager pager_;
  std::vector<Pager::Need> needs_;
  size_t next_ = 0;
};

/// The model's first runs, loaded.
class ProductProbe {
 public:
  ProductProbe(Assembly& model, uint64_t room_bytes) : backend_(*model.backend), arena_(backend_, 0) {
    constexpr uint64_t kBeyondCaches = 400 << 20;
    const RunTable& table = model.weights.table();
    const auto most = static_cast<double>(std::min(room_bytes, kBeyondCaches));
    std::vector<size_t> runs;
    size_t longest = 0;
    for (size_t run = 0;
         run < table.size() && (run == 0 || bytes + static_cast<double>(table.usual_bytes(run)) <= most);
         ++run) {
      const Matrix& stored = table.entry_of(run).matrix;
      const size_t run_rows = stored.layout.panels_per_run * kPanelRows;
      if (run == stored.first_run) sample_.emplace_back();
      sample_.back().matrix = stored.slice(0, std::min(stored.rows, (run + 1 - stored.first_run) * run_rows));
      bytes += static_cast<double>(table.usual_bytes(runs.emplace_back(run)));
      longest = std::max({longest, stored.rows, stored.columns});
    }
    model.weights.load_runs(model.pool, runs);
    rows_ = arena_.take_rows(2, longest);
  }

  /// The usual seconds for multiplying it all by a token. After each matrix, `between` gets its share of
  /// them.
  double time(FunctionRef<void(double share)> between) {
    constexpr double kSeconds = 0.4;
    double weights = 0;
    for (const Linear& linear : sample_)
      weights += static_cast<double>(linear.matrix.rows * linear.matrix.columns);
    double rounds = 0;
    const Stopwatch clock;
    for (; clock.seconds() < kSeconds; ++rounds) {
      for (const Linear& linear : sample_) {
        const Projection projection = {&linear, rows_.slice(1, 1).columns(0, linear.matrix.rows)};
        const ProjectionGroup group = {rows_.first(1).columns(0, linear.matrix.columns), {&projection, 1}};
        backend_.project({&group, 1});
        between(static_cast<double>(linear.matrix.rows * linear.matrix.columns) / weights);
      }
    }
    return clock.seconds() / rounds;
  }

  double bytes = 0;

 private:
  Backend& backend_;
  Arena arena_;
  Rows rows_;
  std::vector<Linear> sample_;
};

}  // namespace

Speeds measure_speeds(Assembly& model, const MemoryPlan& plan) {
  ProductProbe products(model, (plan.room_bytes + plan.weight_bytes) / 4 * 3);
  const double alone = products.time([](double /*share*/) {});
  DiskProbe disk(model, plan.streams ? plan.ring_slots : model.pool.size() + 2);
  Speeds speeds = {disk.bytes_per_s(), products.bytes / alone};
  if (!plan.streams) return speeds;
  // With as much time of reading as of multiplying, whatever they take beyond one of them is in each other's
  // way.
  double due = disk.taken_bytes;
  const double together =
      products.time([&](double share) { disk.take_until(due += share * alone * speeds.disk_bytes_per_s); });
  speeds.interference = std::clamp(together / alone - 1, 0.0, 1.0);
  return speeds;
}

}  // namespace zubda
