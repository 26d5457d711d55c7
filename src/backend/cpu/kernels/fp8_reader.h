#pragma once

#include "backend/cpu/kernels/plain_readers.h"
#include "formats/fp8.h"

namespace zubda::cpu {

/// Goes by way of F16, whose conversion takes subnormal codes at full speed.
template <typename Isa>
struct FP8Reader {
  static constexpr size_t kBlockBytes = kPanelRows * kFP8BlockBytes;
  static constexpr size_t kVectorBytes = smaller(kPanelRows, 4 * Isa::kLanes);
  using Pairs = typename VectorOf<uint16_t, kVectorBytes>::Type;
  using SignedPairs = typename VectorOf<int16_t, kVectorBytes>::Type;

  /// From the high byte of each pair.
  ZUBDA_INLINE static Pairs as_f16(Pairs pairs) { return Pairs(SignedPairs(pairs) >> 1) & 0xBF80; }

  template <typename Sink>
  ZUBDA_INLINE static const std::byte* read(const std::byte* panel, const std::byte* resume, size_t columns,
                                            const Sink& sink) {
    const std::byte* next = resume != nullptr ? resume : panel;
    for (size_t index = 0; index < columns;) {
      const std::byte* block = next - static_cast<size_t>(next - panel) % kBlockBytes;
      Column<Isa> scales;
      unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
        scales.part[i] = load<typename Isa::F32>(block + i * Isa::kLanes * sizeof(float)) * kFP8Shortfall;
      });
      if (next == block) {
        prefetch_weights<sizeof scales>(block);
        next += sizeof scales;
      }
      const size_t end =
          smaller(columns, index + static_cast<size_t>(block + kBlockBytes - next) / kPanelRows);
      for (; index < end; ++index, next += kPanelRows) {
        prefetch_weights<kPanelRows>(next);
        uint16_t halves[kPanelRows];
        unrolled<kPanelRows / kVectorBytes>([&](auto i) ZUBDA_INLINE_LAMBDA {
          const auto pairs = load<Pairs>(next + i * kVectorBytes);
          store(halves + i * kVectorBytes / 2, as_f16(pairs << 8));
          store(halves + (kPanelRows + i * kVectorBytes) / 2, as_f16(pairs));
        });
        Column<Isa> column;
        unrolled<Isa::kPerColumn>([&](auto i) ZUBDA_INLINE_LAMBDA {
          column.part[i] = Isa::load_f16(halves + i * Isa::kLanes) * scales.part[i];
        });
        sink(index, column);
      }
    }
    return next;
  }
};

}  // namespace zubda::cpu
