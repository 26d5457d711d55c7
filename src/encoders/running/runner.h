#pragma once

#include "encoders/running/steps.h"

namespace zubda::encoders {

/// Runs a graph on the CPU. An item's result has the same bits whatever the batch, the threads, the
/// instruction set and the share of the weights that is held.
class Runner {
 public:
  /// Sees each node's result, batch by batch.
  using Observer = std::function<void(size_t node, const cpu::EncoderRows& values, size_t rows)>;

  /// Matrices beyond `held_bytes` are read again for every batch.
  Runner(Graph graph, const cpu::KernelTable& kernels, ThreadPool& pool, size_t batch,
         uint64_t held_bytes = UINT64_MAX);

  /// The memory for batches of this size, but for that of the held matrices.
  static uint64_t working_bytes(const Graph& graph, const cpu::KernelTable& kernels, size_t threads,
                                size_t batch);
  /// To hold all of them.
  static uint64_t weight_bytes(const Graph& graph, const cpu::KernelTable& kernels);
  static size_t usual_batch(const Graph& graph) {
    return graph.takes_images() ? 4 : std::clamp<size_t>(32768 / graph.shape_of(0).height, 1, 16);
  }

  /// [row][channel] of the node `output`.
  std::vector<float> run(std::span<const Item> items, size_t output, const Observer& observer = {});

  const Graph& graph() const { return graph_; }
  size_t batch() const { return batch_; }
  uint64_t streamed_bytes() const { return streamed_bytes_; }

 private:
  void hold_weights(uint64_t room);
  void pack(const Node& node, size_t panel, std::byte* to) const;
  void run_node(size_t index, const Batch& batch);

  Graph graph_;
  cpu::Workers workers_;
  size_t batch_;
  VirtualMemory activations_;
  VirtualMemory panels_;
  std::vector<cpu::EncoderRows> values_;  ///< By node.
  std::vector<const std::byte*> packed_;  ///< By node; null unless it is a convolution that is held.
  uint64_t streamed_bytes_ = 0;
};

}  // namespace zubda::encoders
