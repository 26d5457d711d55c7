#pragma once

#include "backend/cpu/kernels/plain_readers.h"
#include "formats/exact.h"

// read(group, corrections, base, first, sink) decodes the eight columns of a group, and clears their
// corrections.

namespace zubda::cpu {

/// Joins low and high bytes from the first or the second half of each 16-byte block.
template <size_t kHalf, typename Bytes, size_t... kByte>
ZUBDA_INLINE Bytes interleave(Bytes low, Bytes high, std::index_sequence<kByte...> /*bytes*/) {
  return __builtin_shufflevector(
      low, high, (kByte / 16 * 16 + kHalf * 8 + kByte % 16 / 2 + kByte % 2 * sizeof(Bytes))...);
}

template <typename Isa, size_t kLanes = Isa::kLanes>
struct ExactGroup {
  /// A column's 32 bytes take one vector, or two of 16 bytes.
  static constexpr size_t kWidth = Isa::kLanes == 4 ? 16 : 32;
  static constexpr size_t kParts = kPanelRows / kWidth;
  using Bytes = typename VectorOf<uint8_t, kWidth>::Type;
  using Words = typename VectorOf<uint16_t, kWidth>::Type;
  using U16 = typename Isa::U16;
  using U32 = typename Isa::U32;

  ZUBDA_INLINE static void widen(Bytes low, Bytes high, U16 base, size_t part, Column<Isa>& column) {
    widen_pairs<Isa>(U32(Words(interleave<0>(low, high, std::make_index_sequence<kWidth>())) + base), part,
                     column);
    widen_pairs<Isa>(U32(Words(interleave<1>(low, high, std::make_index_sequence<kWidth>())) + base),
                     kParts + part, column);
  }

  template <typename Sink>
  ZUBDA_INLINE static void read(const std::byte* group, uint8_t* corrections, U16 base, size_t first,
                                const Sink& sink) {
    Bytes codes[kParts][3];
#pragma GCC unroll 6
    for (size_t i = 0; i < kParts * 3; ++i) codes[i % kParts][i / kParts] = load<Bytes>(group + i * kWidth);
    unrolled<exact::kGroupColumns>([&](auto index) ZUBDA_INLINE_LAMBDA {
      Column<Isa> column;
#pragma GCC unroll 2
      for (size_t part = 0; part < kParts; ++part) {
        const size_t at = index * kPanelRows + part * kWidth;
        const Bytes high = exact::high_bytes<index, Words>(codes[part]) ^ load<Bytes>(corrections + at);
        store(corrections + at, Bytes{});
        widen(load<Bytes>(group + exact::kCodeBytes + at), high, base, part, column);
      }
      sink(first + index, column);
    });
  }
};

/// Vectors of 64 bytes take two columns at once, one in each half.
template <typename Isa>
struct ExactGroup<Isa, 16> {
  using Bytes = VectorOf<uint8_t, 64>::Type;
  using Quads = VectorOf<uint64_t, 64>::Type;
  using U16 = typename Isa::U16;
  using U32 = typename Isa::U32;

  template <size_t kFirst, size_t kSecond, typename Vector>
  ZUBDA_INLINE static Vector join_halves(Vector a, Vector b) {
    constexpr size_t kA = 4 * kFirst;
    constexpr size_t kB = 8 + 4 * kSecond;
    return Vector(
        __builtin_shufflevector(Quads(a), Quads(b), kA, kA + 1, kA + 2, kA + 3, kB, kB + 1, kB + 2, kB + 3));
  }
  ZUBDA_INLINE static Quads by_half(uint64_t first, uint64_t second) {
    return Quads{first, first, first, first, second, second, second, second};
  }

  template <typename Sink>
  ZUBDA_INLINE static void read(const std::byte* group, uint8_t* corrections, U16 base, size_t first,
                                const Sink& sink) {
    constexpr uint64_t kEachByte = 0x0101010101010101;
    const auto ab = load<Quads>(group);
    const auto bc = load<Quads>(group + kPanelRows);
    // As in exact::high_bytes(), before its last mask.
    const Bytes codes[] = {
        Bytes(ab),
        Bytes(join_halves<1, 0>(bc, ab) >> by_half(0, 2) &
              by_half(exact::kCodeMask * kEachByte, 7 * kEachByte)) +
            Bytes(by_half(0, exact::kEscapeMask * kEachByte)),
        (Bytes(bc >> 2) & 7) + exact::kEscapeMask,
        (Bytes(ab >> 5) & 0x7F) | (Bytes(join_halves<1, 1>(bc, bc) << by_half(2, 1)) & 0x80)};
    unrolled<4>([&](auto pair) ZUBDA_INLINE_LAMBDA {
      const size_t at = pair * sizeof(Bytes);
      const Bytes high = (codes[pair] & exact::kCodeMask) ^ load<Bytes>(corrections + at);
      store(corrections + at, Bytes{});
      const auto low = load<Bytes>(group + exact::kCodeBytes + at);
      const auto lower = U16(interleave<0>(low, high, std::make_index_sequence<sizeof(Bytes)>()));
      const auto upper = U16(interleave<1>(low, high, std::make_index_sequence<sizeof(Bytes)>()));
      unrolled<2>([&](auto half) ZUBDA_INLINE_LAMBDA {
        Column<Isa> column;
        widen_pairs<Isa>(U32(join_halves<half, half>(lower, upper) + base), 0, column);
        sink(first + 2 * pair + half, column);
      });
    });
  }
};

}  // namespace zubda::cpu
