#pragma once

#include "engine/planning/memory_plan.h"

namespace zubda {

/// For an engine on a device. Every part of its arena has a fixed size.
class DevicePlanner final : public Planner {
 public:
  DevicePlanner(const ModelInstance& model, const EngineOptions& options);

  MemoryPlan plan() const override;
  uint64_t minimum_bytes() const override;
  uint64_t ample_bytes() const override;

 private:
  struct Shape {
    size_t context;
    size_t sequences;
    size_t batch;
  };

  bool can_hold(size_t context, size_t sequences) const override;
  size_t context_of_minimum() const override;

  uint64_t kv_bytes(Shape shape) const;
  /// No block lies in two allocations, so each but the last may end in a gap.
  uint64_t gap_bytes(uint64_t arena_bytes) const;
  /// Vectors, tables, activations and scratch.
  uint64_t buffer_bytes(Shape shape) const;
  uint64_t fixed_bytes(Shape shape) const { return kv_bytes(shape) + buffer_bytes(shape); }
  uint64_t least_weight_bytes() const;
  Shape with_wanted_batch(size_t context, size_t sequences) const;
  /// On tensor cores the batch changes bits, so a budget may not choose it.
  Shape with_least_batch(size_t context, size_t sequences) const;
  uint64_t minimum_vram() const;
  Shape choose_shape() const;
  DevicePlan share_out(Shape shape) const;
  uint64_t host_bytes(Shape shape, size_t disk_slots) const;

  uint64_t vram_bytes_;
  uint64_t table_bytes_;
};

}  // namespace zubda
