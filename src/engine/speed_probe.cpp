#include "engine/speed_probe.h"

#include <cmath>

#include "memory/disk_tier.h"
#include "memory/pager.h"

namespace zubda {

double measure_disk(Assembly& model, size_t ring_slots) {
  constexpr double kSeconds = 1;
  const RunTable& table = model.weights.table();
  // Runs from all over the files, as streaming reads them.
  std::vector<Pager::Need> needs;
  for (const size_t run :
       Placement(table, std::vector(table.matrices().size(), Role::kDense), 0).pinning_order)
    needs.push_back({run, 1, 1});
  DiskTier disk(table, ring_slots + model.pool.size(), model.pool.size(), nullptr);
  Pager pager(disk, Slots(table.size(), ring_slots, DiskTier::most_room_bytes(table)), table.size(), nullptr);
  const Stopwatch clock;
  std::atomic<uint64_t> bytes = 0;
  pager.announce(needs);
  model.pool.run_in_order(needs.size(), [&](size_t task, size_t /*thread*/) {
    if (task > 0 && clock.seconds() > kSeconds) return;
    pager.borrow(needs[task].run);
    pager.give_back(needs[task].run);
    bytes += table.file_bytes(needs[task].run);
  });
  return static_cast<double>(bytes) / clock.seconds();
}

double measure_products(Assembly& model, uint64_t room_bytes) {
  constexpr double kSeconds = 0.3;
  constexpr uint64_t kBeyondCaches = 400 << 20;
  std::vector<Linear> sample;
  std::vector<size_t> runs;
  uint64_t bytes = 0;
  size_t longest = 0;
  const RunTable& table = model.weights.table();
  for (size_t run = 0; run < table.size() &&
                       (run == 0 || bytes + table.usual_bytes(run) <= std::min(room_bytes, kBeyondCaches));
       ++run) {
    const Matrix& stored = table.entry_of(run).matrix;
    if (run == stored.first_run) sample.emplace_back();
    sample.back().matrix = stored.slice(
        0, std::min(stored.rows, (run + 1 - stored.first_run) * stored.layout.panels_per_run * kPanelRows));
    bytes += table.usual_bytes(runs.emplace_back(run));
    longest = std::max({longest, stored.rows, stored.columns});
  }
  model.weights.load_runs(model.pool, runs);

  Arena arena(*model.backend, Rows::bytes_for(2, longest));
  const Rows rows = arena.take_rows(2, longest);
  double fastest = INFINITY;
  for (const Stopwatch total; total.seconds() < kSeconds;) {
    const Stopwatch clock;
    for (const Linear& linear : sample) {
      const Projection projection = {&linear, rows.slice(1, 1).columns(0, linear.matrix.rows)};
      const ProjectionGroup group = {rows.first(1).columns(0, linear.matrix.columns), {&projection, 1}};
      model.backend->project({&group, 1});
    }
    fastest = std::min(fastest, clock.seconds());
  }
  model.weights.load_runs(model.pool, {});
  return static_cast<double>(bytes) / fastest;
}

}  // namespace zubda
