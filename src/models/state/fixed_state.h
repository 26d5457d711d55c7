#pragma once

#include <array>

#include "backend/backend.h"
#include "models/state/layer_state.h"

namespace zubda {

/// The state of a recurrent block. It cannot be wound back, so each step writes a new page and the old one
/// stays as it was: going back is returning to one of the few pages that are kept.
class FixedState final : public LayerState {
 public:
  static constexpr size_t kMostCheckpoints = 2;
  static constexpr size_t kMostPages = kMostCheckpoints + 2;

  FixedState(Backend& backend, PagePool& pool) : backend_(backend), pool_(pool) {}

  StateBytes bytes_to_extend(size_t count) const override;
  void extend(size_t count) override;
  /// In place.
  void extend_further(size_t count) override;
  /// The state before the step, which is empty at the start of a sequence; and where the one after it goes.
  std::span<const Buffer> buffers() const override { return buffers_; }
  /// The oldest checkpoint gives way.
  void checkpoint() override;
  size_t restorable(size_t length) const override;
  void truncate(size_t length) override;
  std::unique_ptr<LayerState> share_prefix(size_t length) const override;
  /// `end` as 8 bytes, then the state there. `end` must be restorable.
  std::vector<std::byte> export_range(size_t begin, size_t end) const override;
  void append_exported(std::span<const std::byte> bytes) override;

 private:
  struct Snapshot {
    size_t length;
    PagePool::Page page;
    bool is_checkpoint = false;
  };

  Backend& backend_;
  PagePool& pool_;
  std::vector<Snapshot> snapshots_;  ///< By rising length. The last is the present state.
  std::array<Buffer, 2> buffers_;
};

}  // namespace zubda
