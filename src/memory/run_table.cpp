#include "memory/run_table.h"

namespace zubda {

Matrix RunTable::add(WeightSource& source, const RunLayout& layout, MatrixOrigin origin) {
  Matrix matrix(&source, runs_.size(), layout);
  matrix.number = matrices_.size();
  for (size_t run = 0; run < layout.runs(); ++run) {
    const Extent extent = origin.extent(run);
    const auto usual =
        static_cast<size_t>(origin.usual_share * static_cast<double>(layout.max_run_bytes(run)));
    runs_.push_back({matrix.number, extent, origin.stored ? extent.bytes : usual});
  }
  matrices_.push_back({matrix, std::move(origin)});
  return matrix;
}

size_t RunTable::most_bytes(size_t run) const {
  const auto& [matrix, origin] = entry_of(run);
  return origin.stored ? usual_bytes(run) : matrix.layout.max_run_bytes(run - matrix.first_run);
}

std::span<const std::byte> RunTable::make(RunRequest request) const {
  const Entry& entry = entry_of(request.run);
  request.run -= entry.matrix.first_run;
  return entry.origin.make(request);
}

}  // namespace zubda
