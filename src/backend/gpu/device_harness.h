#pragma once

#include "backend/gpu/gpu_backend.h"
#include "backend/harness.h"

namespace zubda::gpu {

/// Its matrices are all pinned.
class DeviceHarness : public BackendHarness, protected PanelSource {
 public:
  /// As for GpuBackend and its start(), but `bytes` is beside what the back end takes.
  DeviceHarness(Device& device, bool strict, uint64_t bytes, const Workload& workload);

  GpuBackend& backend() const { return static_cast<GpuBackend&>(*operator->()); }
  Matrix keep(const RunLayout& layout, FunctionRef<std::span<const std::byte>(size_t run)> make_run) override;

  bool as_exact12 = false;    ///< For the matrices to come.
  uint64_t weight_bytes = 0;  ///< On the device, so far.

 protected:
  const std::byte* borrow(size_t run) override {
    return reinterpret_cast<const std::byte*>(entries_[run].data());
  }
  void give_back(size_t /*run*/) override {}
  Address entries_of(const Matrix& matrix) override {
    return tables_[matrix.number] + matrix.first_panel * sizeof(Address);
  }
  size_t most_loans() const override { return 2; }

 private:
  Address place(std::span<const std::byte> bytes);

  std::vector<std::unique_ptr<DeviceArena::Block>> blocks_;
  std::vector<std::vector<Address>> entries_;  ///< By run.
  std::vector<Address> tables_;                ///< By matrix.
};

}  // namespace zubda::gpu
