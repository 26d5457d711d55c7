#include <algorithm>

#include "backend/cpu/attention.h"

namespace zubda::cpu {
namespace {

/// Up to 32 values as the cache stores them.
template <typename Element>
struct Converted {
  Converted(const KernelTable& kernels, const float* from, size_t count) {
    if constexpr (std::is_same_v<Element, float>) {
      std::copy_n(from, count, values);
    } else if (count == kPanelRows) {
      kernels.to_f16(from, kPanelRows, values);
    } else {
      float padded[kPanelRows] = {};
      std::copy_n(from, count, padded);
      kernels.to_f16(padded, kPanelRows, values);
    }
  }
  Element values[kPanelRows] = {};
};

template <typename Element>
void store_head(const KernelTable& kernels, const float* key, const float* value, const KvLayout& layout,
                size_t head, size_t slot, std::byte* page) {
  auto* keys = reinterpret_cast<Element*>(page + layout.key_offset(head, slot, 0));
  for (size_t first = 0; first < layout.key_width; first += kPanelRows) {
    const size_t count = std::min(kPanelRows, layout.key_width - first);
    const Converted<Element> converted(kernels, key + first, count);
    for (size_t i = 0; i < count; ++i) keys[(first + i) * kPanelRows] = converted.values[i];
  }
  for (size_t first = 0; first < layout.stored_value_width(); first += kPanelRows) {
    const Converted<Element> converted(kernels, value + first,
                                       std::min(kPanelRows, layout.value_width - first));
    std::memcpy(page + layout.value_offset(head, slot, first), converted.values, sizeof converted.values);
  }
}

}  // namespace

void store_kv(Workers& workers, Rows keys, Rows values, const KvLayout& layout,
              std::span<const KvSpan> spans) {
  const auto store_one = layout.type == KvType::kF16 ? store_head<uint16_t> : store_head<float>;
  // Each key value goes to a cache line of its own, so it costs as much as a line of floats.
  const size_t head_cost = keys.count * layout.key_width * (kCacheLineBytes / sizeof(float));
  workers.for_each(layout.heads, head_cost, [&](size_t head) {
    for (const KvSpan& span : spans) {
      for (size_t i = 0; i < span.rows; ++i) {
        const size_t position = span.first_position + i;
        store_one(workers.kernels, row_of(keys, span.first_row + i) + head * layout.key_width,
                  row_of(values, span.first_row + i) + head * layout.value_width, layout, head,
                  position % kPagePositions, address(span.pages[position / kPagePositions]));
      }
    }
  });
}

}  // namespace zubda::cpu
