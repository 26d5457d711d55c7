#pragma once

#include "encoders/quantizing/calibration.h"
#include "encoders/quantizing/trained_layer.h"
#include "quantize/training/algebra.h"

namespace zubda::encoders {

/// A rounded graph, run in floats that are rounded as the real ones are, and then backward.
class TrainedGraph {
 public:
  TrainedGraph(const Calibrated& start, const Machine& machine);

  /// Runs all nodes, and zeroes their gradients. The items must last until backward().
  void forward(std::span<const Item> items);
  View values(size_t node) { return view_of(node, buffers_[node].values); }
  /// To add a loss's gradient to.
  View gradient(size_t node) { return view_of(node, buffers_[node].gradients); }
  /// Leaves the gradients in the layers.
  void backward();
  /// Uses them up.
  void step(const Rates& rates);

  TrainedLayer& layer(size_t node) { return layers_[node]; }
  Graph result() const;
  void save(Record& record) const;
  void restore(Record& record);

 private:
  struct Buffers {
    VirtualMemory values;
    VirtualMemory sums;  ///< Before the activation, the factors and the grid.
    VirtualMemory gradients;
  };

  View view_of(size_t node, VirtualMemory& buffer) const;
  View sums_of(size_t index);
  void multiply(size_t index, const View& out);
  /// Calls body(part, its rows) on runs of rows that do not depend on the number of threads.
  void for_parts(const View& all, FunctionRef<void(size_t part, size_t first, size_t count)> body);
  void finish(size_t index);
  void reverse_finish(size_t index);
  void reverse_gate(size_t index);
  void reverse_depthwise(size_t index);
  void reverse_product(size_t index, size_t group);

  Graph graph_;
  Algebra algebra_;
  cpu::Workers workers_;
  std::vector<TrainedLayer> layers_;
  std::vector<Buffers> buffers_;
  std::unique_ptr<Batch> batch_;
  AdamClock clock_;
  VirtualMemory scratch_;
};

}  // namespace zubda::encoders
