#pragma once

#include "engine/footprints.h"

namespace zubda {

/// How the process's memory is shared out. The parts add up to no more than the budget.
struct MemoryPlan {
  /// The most that the process will hold, with every context full.
  uint64_t peak_bytes() const {
    return process_bytes + buffer_bytes + standing_bytes + (streams ? room_bytes : weight_bytes + kv_bytes);
  }

  uint64_t budget_bytes = 0;
  size_t context = 0;
  size_t sequences = 0;
  size_t batch = 0;
  bool streams = false;
  size_t ring_slots = 0;
  /// The pass that is always there. Larger batches get one of their own.
  size_t standing_tokens = 0;
  size_t standing_logits = 0;

  uint64_t process_bytes = 0;
  uint64_t buffer_bytes = 0;
  uint64_t standing_bytes = 0;
  uint64_t weight_bytes = 0;  ///< 0 if they stream.
  /// For the KV cache and larger batches. Weights that stream take whatever those leave.
  uint64_t room_bytes = 0;
  uint64_t kv_bytes = 0;  ///< With every context full.
};

/// Fits an engine into its budget.
class Planner {
 public:
  Planner(const Assembly& model, const EngineOptions& options);

  /// An error with the minimum, if the budget is too small.
  MemoryPlan plan() const;
  const Footprints& footprints() const { return footprints_; }

  /// The smallest budget that gives a plan.
  uint64_t minimum_bytes() const;
  /// A budget in which nothing streams or shrinks.
  uint64_t ample_bytes() const;
  /// An error if the budget is below this or the minimum, which gives the larger of them.
  void refuse_below(uint64_t minimum) const;
  size_t largest_context() const;
  size_t most_sequences(size_t context) const;

 private:
  MemoryPlan shape(size_t context, size_t sequences, size_t batch, size_t ring_slots) const;
  static uint64_t need(const MemoryPlan& plan);
  uint64_t least_need(size_t context, size_t sequences, size_t batch) const;
  bool fits(const MemoryPlan& plan) const { return need(plan) <= usable_bytes_; }
  size_t fewest_slots() const { return model_.pool.size() + 2; }
  size_t smallest_context() const;
  size_t loaded_batch(size_t context) const;
  size_t choose_context() const;
  MemoryPlan plan_streaming(size_t context) const;

  const Assembly& model_;
  EngineOptions options_;
  Footprints footprints_;
  uint64_t budget_bytes_;
  uint64_t usable_bytes_;
};

/// What `ram` comes to on this machine. Lowers it, with a note, to what is available.
uint64_t memory_budget(std::optional<uint64_t> ram);

}  // namespace zubda
