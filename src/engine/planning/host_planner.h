#pragma once

#include "engine/planning/memory_plan.h"

namespace zubda {

/// For an engine on the CPU.
class HostPlanner final : public Planner {
 public:
  using Planner::Planner;

  MemoryPlan plan() const override;
  uint64_t minimum_bytes() const override;
  uint64_t ample_bytes() const override;

 private:
  bool can_hold(size_t context, size_t sequences) const override;
  MemoryPlan shape(size_t context, size_t sequences, size_t batch, size_t ring_slots) const;
  static uint64_t need(const MemoryPlan& plan);
  uint64_t least_need(size_t context, size_t sequences, size_t batch) const;
  bool fits(const MemoryPlan& plan) const { return need(plan) <= usable_bytes_; }
  size_t fewest_slots() const { return model_.pool.size() + 2; }
  size_t loaded_batch(size_t context) const;
  size_t choose_context() const;
  MemoryPlan plan_streaming(size_t context) const;
};

}  // namespace zubda
