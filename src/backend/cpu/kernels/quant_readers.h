#pragma once

#include "backend/cpu/kernels/integer_input.h"
#include "backend/cpu/kernels/plain_readers.h"

// These turn a group's codes into levels. An instruction set adds look_up(table, i), which gives table[i] for
// each byte, from 16 entries.

namespace zubda::cpu {

template <typename Isa, int kBits>
struct ScalarReader {
  using Bytes = typename Isa::Bytes;
  using U32 = typename Isa::U32;
  static constexpr int kLow = quant::low_bits(kBits);
  static constexpr int kHigh = kBits - kLow;

  /// Each plane's shifts repeat after so many quads.
  static constexpr size_t kPeriod = 8;
  static constexpr size_t kMostParts = Isa::kPerColumn;
  static constexpr size_t quad_at(size_t turn) { return turn; }

  struct Table {
    uint8_t levels[32];
  };
  static constexpr Table kTable = [] {
    Table table{};
    for (size_t code = 0; kBits <= 5 && code < quant::kLevels<kBits>.size(); ++code)
      table.levels[code] = quant::kLevels<kBits>[code] + quant::kLevelOffset;
    return table;
  }();

  /// A quad's bits from a plane, moved to begin at bit kTo.
  template <size_t kQuad, int kWidth, int kTo>
  ZUBDA_INLINE static Bytes field(const std::byte* plane) {
    constexpr int kShift = static_cast<int>(kQuad * kWidth % 8) - kTo;
    const auto bytes = load<U32>(plane + kQuad * kWidth / 8 * quant::kQuadBytes);
    return Bytes(bytes >> (kShift > 0 ? kShift : 0) << (kShift < 0 ? -kShift : 0)) &
           (((1 << kWidth) - 1) << kTo);
  }

  /// One vector of the weights of quad `from` + kQuad, as the instruction set's dot product takes them.
  /// `from` is 0 or 8.
  template <size_t kQuad>
  ZUBDA_INLINE static Bytes weights(const std::byte* group, size_t part, size_t from = 0) {
    const std::byte* planes = group + kPanelRows + part * sizeof(Bytes);
    const std::byte* low = planes + from * (quant::plane_bytes(kLow) / quant::kQuads);
    const std::byte* high =
        planes + quant::plane_bytes(kLow) + from * (quant::plane_bytes(kHigh) / quant::kQuads);
    if constexpr (kBits == 8) {
      return load<Bytes>(low + kQuad * quant::kQuadBytes) ^ (Isa::kDotTakesUnsigned ? 0x80 : 0);
    } else if constexpr (kBits == 6) {
      return field<kQuad, kLow, 1>(low) | field<kQuad, kHigh, kLow + 1>(high);  // Twice the code.
    } else if constexpr (kBits == 5) {
      const Bytes index = field<kQuad, kLow, 0>(low);
      if constexpr (requires { &Isa::select_by_top_bit; }) {
        const auto fifth = Bytes(load<U32>(high + kQuad / 8 * quant::kQuadBytes) << (7 - kQuad % 8));
        return Isa::select_by_top_bit(Isa::look_up(kTable.levels, index),
                                      Isa::look_up(kTable.levels + 16, index), fifth);
      }
      return field<kQuad, 1, kQuad % 8>(high) == 0 ? Isa::look_up(kTable.levels, index)
                                                   : Isa::look_up(kTable.levels + 16, index);
    } else if constexpr (kBits == 4) {
      return Isa::look_up(kTable.levels, field<kQuad, kLow, 0>(low));
    } else {
      return Isa::look_up(kTable.levels, field<kQuad, kLow, 0>(low) | field<kQuad, kHigh, kLow>(high));
    }
  }
};

/// quant/trellis.h has the code. In a plane's words, each step is one word on, and from the last word it goes
/// to the next field of the first. So earlier codes are whole words too.
template <typename Isa, int kBits>
struct TrellisReader {
  using Bytes = typename Isa::Bytes;
  using U32 = typename Isa::U32;
  static constexpr int kLow = quant::low_bits(kBits);
  static constexpr size_t kWords = 2 * size_t{kLow};
  static constexpr size_t kFields = 8 / kLow;

  static constexpr size_t kPeriod = quant::kQuads;
  /// A word's quads come together and share most of their work, which takes registers.
  static constexpr size_t kMostParts = 2;
  static constexpr size_t quad_at(size_t turn) {
    const size_t field = turn % kFields;
    return turn / kFields + kWords * (kFields == 4 ? field / 2 + field % 2 * 2 : field);
  }

  struct Table {
    uint8_t levels[32];
  };
  /// By the low plane's bits, then u[t - 2], and then the high plane's bit, which t2 ignores.
  static constexpr Table kTable = [] {
    Table table{};
    for (size_t at = 0; at < (kBits == 4 ? 32 : 16); ++at) {
      const size_t code = (at % (1 << kLow) | at >> (kLow + 1) << kLow) % (1 << kBits);
      table.levels[at] = quant::kTrellisLevels<kBits>[2 * code + (at >> kLow & 1)] + quant::kLevelOffset;
    }
    return table;
  }();

  template <size_t kWord, size_t kDelay>
  ZUBDA_INLINE static U32 earlier(const std::byte* plane) {
    return load<U32>(plane + (kWord + kWords - kDelay) % kWords * quant::kQuadBytes)
           << (kDelay > kWord ? kLow : 0);
  }

  template <size_t kQuad>
  ZUBDA_INLINE static Bytes weights(const std::byte* group, size_t part, size_t /*from*/ = 0) {
    constexpr size_t kWord = kQuad % kWords;
    constexpr size_t kField = kQuad / kWords;
    const std::byte* plane = group + kPanelRows + part * sizeof(Bytes);
    const U32 codes = earlier<kWord, 0>(plane) ^ ((earlier<kWord, 1>(plane) ^ earlier<kWord, 3>(plane)) &
                                                  (kLow == 4 ? 0x11111111 : 0x55555555));
    U32 sides = earlier<kWord, 2>(plane);
    if constexpr (kBits == 4) {
      const Bytes index = Bytes(codes >> 4 * kField) & 15;
      const Bytes even = Isa::look_up(kTable.levels, index);
      const Bytes odd = Isa::look_up(kTable.levels + 16, index);
      if constexpr (requires { &Isa::select_by_top_bit; })
        return Isa::select_by_top_bit(even, odd, Bytes(sides << (7 - 4 * kField)));
      return (Bytes(sides) & (1 << 4 * kField)) == 0 ? even : odd;
    } else {
      if constexpr (kBits == 3) {
        const U32 high = load<U32>(plane + quant::plane_bytes(kLow) + kWord % 2 * quant::kQuadBytes);
        sides = (sides & 0x55555555) | (high << (1 - kWord / 2) & 0xAAAAAAAA);
      }
      const U32 nibbles = kField % 2 == 0 ? (codes & 0x33333333) | (sides << 2 & 0xCCCCCCCC)
                                          : (codes >> 2 & 0x33333333) | (sides & 0xCCCCCCCC);
      return Isa::look_up(kTable.levels, Bytes(nibbles >> kField / 2 * 4) & 15);
    }
  }
};

/// For a row of kQuantizedFormats.
template <typename Isa, size_t kRow, int kBits = kQuantizedFormats[kRow].bits>
using QuantReader = std::conditional_t<kQuantizedFormats[kRow].is_trellis, TrellisReader<Isa, kBits>,
                                       ScalarReader<Isa, kBits>>;

template <typename Isa>
ZUBDA_INLINE typename Isa::F32 group_scales(const std::byte* panel, const std::byte* group, size_t part) {
  using F32 = typename Isa::F32;
  return F32(quant::scale_bits(Isa::extend_signs(group + part * Isa::kLanes))) *
         load<F32>(panel + part * sizeof(F32));
}

}  // namespace zubda::cpu
