#include "encoders/quantizing/ladder_memory.h"

#include "base/resources.h"

namespace zubda::encoders {

LadderMemory::LadderMemory(const Model& model, size_t items, const Machine& machine) {
  constexpr uint64_t kFloat = sizeof(float);
  const Graph& graph = model.graph;
  const size_t threads = machine.pool.size();
  uint64_t weights = 0;
  uint64_t largest = 0;
  uint64_t products = 0;
  uint64_t values = 0;  // Of all nodes, for one item.
  for (const Node& node : graph.nodes) {
    weights += node.weights.rows * node.weights.columns;
    largest = std::max<uint64_t>(largest, node.weights.rows * node.weights.columns);
    products += node.op == Op::kConvolve ? node.weights.columns * node.weights.columns : 0;
    values += node.shape.rows() * node.shape.stride;
  }
  const Shape& input = graph.shape_of(0);
  const uint64_t item =
      sizeof(Item) + (graph.takes_images() ? 3 * input.rows() : sizeof(TokenId) * model.most_tokens());
  const uint64_t outputs = 3 * kFloat * graph.nodes.back().shape.rows() * graph.nodes.back().shape.channels;
  const uint64_t base = resident_bytes() + (16 << 20) + threads * (4 << 20) + items * (item + outputs);
  const auto working = [&](size_t batch) {
    return Runner::working_bytes(graph, machine.kernels, threads, batch);
  };
  preparing = base + threads * kLeastToPrepare;
  // Four rounded graphs may be held, and two sets of statistics.
  rounding = base + 2 * working(Runner::usual_batch(graph)) + 4 * weights + 3 * kFloat * largest +
             (graph.takes_images() ? 2 * kFloat * values : 0);
  // A weight has five floats in training and one in the teacher. Three go into a checkpoint, which is copied.
  training = rounding + working(16) +
             kFloat * (6 * weights + std::max(products + weights, 8 * 3 * values + 6 * weights));
}

}  // namespace zubda::encoders
