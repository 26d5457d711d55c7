#include "engine/speed_probe.h"

#include <cmath>
#include <set>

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
  std::set<size_t> numbers;
  uint64_t bytes = 0;
  size_t longest = 0;
  for (const auto& [stored, origin] : model.weights.table().matrices()) {
    // Where none fits, a matrix of one run will do.
    if (bytes + model.weights.bytes_of(stored) >
        std::max<uint64_t>(std::min(room_bytes, kBeyondCaches), kMaxRunBytes))
      continue;
    bytes += model.weights.bytes_of(stored);
    sample.push_back({stored, {}});
    numbers.insert(stored.number);
    longest = std::max({longest, stored.rows, stored.columns});
  }
  model.weights.load(model.pool, [&](const Matrix& matrix) { return numbers.contains(matrix.number); });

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
  model.weights.load(model.pool, [](const Matrix&) { return false; });
  return static_cast<double>(bytes) / fastest;
}

}  // namespace zubda
