#pragma once

#include "backend/backend.h"
#include "memory/page_pool.h"
#include "models/layer_state.h"

namespace zubda {

/// Every position's keys and values, in pages that are taken as they fill and copied when written while
/// shared.
class KvCache final : public LayerState {
 public:
  KvCache(Backend& backend, PagePool& pool, const KvLayout& layout)
      : backend_(backend), pool_(pool), layout_(layout) {}

  size_t length() const override { return length_; }
  std::span<const Buffer> extend(size_t count) override;
  void truncate(size_t length) override;
  std::unique_ptr<LayerState> share_prefix(size_t length) const override;
  /// [positions][heads][key, value], in the cache's own type.
  std::vector<std::byte> export_range(size_t begin, size_t end) const override;
  void append_exported(std::span<const std::byte> bytes) override;

 private:
  Backend& backend_;
  PagePool& pool_;
  KvLayout layout_;
  size_t length_ = 0;
  std::vector<PagePool::Page> pages_;
  std::vector<Buffer> buffers_;  ///< The pages again, as the back end takes them.
};

}  // namespace zubda
