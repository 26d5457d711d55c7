#pragma once

#include "backend/cpu/kernels/plain_readers.h"
#include "formats/exact.h"

namespace zubda::cpu {

/// Decodes the exact format in registers. A scalar loop writes the escapes of the next tile into a zeroed
/// buffer, early enough that its stores have retired; the vector loop applies and clears them with no branch.
template <typename Isa>
struct ExactReader {
  /// A column's 32 bytes take one vector, or two of 16 bytes.
  static constexpr size_t kWidth = Isa::kLanes == 4 ? 16 : 32;
  static constexpr size_t kParts = kPanelRows / kWidth;
  using Bytes = typename VectorOf<uint8_t, kWidth>::Type;
  using Words = typename VectorOf<uint16_t, kWidth>::Type;
  using U16 = typename Isa::U16;
  using U32 = typename Isa::U32;

  /// Joins low and high bytes from the first or the second half of each 16-byte block.
  template <size_t kHalf, size_t... kByte>
  ZUBDA_INLINE static Words interleave(Bytes low, Bytes high, std::index_sequence<kByte...> /*bytes*/) {
    return Words(__builtin_shufflevector(
        low, high, (kByte / 16 * 16 + kHalf * 8 + kByte % 16 / 2 + kByte % 2 * kWidth)...));
  }

  template <size_t... kWord>
  ZUBDA_INLINE static U16 concatenate(Words first, Words second, std::index_sequence<kWord...> /*words*/) {
    return __builtin_shufflevector(first, second, kWord...);
  }

  ZUBDA_INLINE static void widen(Bytes low, Bytes high, U16 base, size_t part, Column<Isa>& column) {
    const Words first = interleave<0>(low, high, std::make_index_sequence<kWidth>());
    const Words second = interleave<1>(low, high, std::make_index_sequence<kWidth>());
    if constexpr (sizeof(U16) > kWidth) {
      widen_pairs<Isa>(U32(concatenate(first, second, std::make_index_sequence<kPanelRows>()) + base), 0,
                       column);
    } else {
      widen_pairs<Isa>(U32(first + base), part, column);
      widen_pairs<Isa>(U32(second + base), kParts + part, column);
    }
  }

  template <typename Sink>
  ZUBDA_INLINE static void read_group(const std::byte* group, uint8_t* corrections, U16 base, size_t first,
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

  template <typename Sink>
  ZUBDA_INLINE static const std::byte* read(const std::byte* panel, const std::byte* resume, size_t columns,
                                            const Sink& sink) {
    using exact::kGroupBytes, exact::kGroupColumns, exact::kTileColumns;
    constexpr size_t kTileGroupBytes = kTileColumns / kGroupColumns * kGroupBytes;
    // Zero between calls, since every escape lies in a group that is read.
    alignas(kCacheLineBytes) static thread_local uint8_t zeroed[2][exact::kTileValues];
    auto* corrections = zeroed;
    asm("" : "+r"(corrections));  // Or the compiler would look up the thread's storage inside the loops.
    const U16 base = U16{} + load<uint16_t>(panel);

    const std::byte* group = resume != nullptr ? resume : panel + exact::kPanelHeaderBytes;
    const std::byte* next_groups = exact::scatter_escapes(group, corrections[0]);
    uint8_t* pending = nullptr;
    size_t index = 0;
    for (size_t tile = 0; tile * kTileColumns < columns; ++tile) {
      group = next_groups;
      pending = corrections[tile % 2];
      const size_t end = smaller(index + kTileColumns, columns);
      if (end < columns)
        next_groups = exact::scatter_escapes(group + kTileGroupBytes, corrections[1 - tile % 2]);
      for (; index + kGroupColumns <= end; index += kGroupColumns) {
        prefetch<kGroupBytes>(group + kPrefetchBytes);
        read_group(group, pending, base, index, sink);
        group += kGroupBytes;
        pending += kGroupColumns * kPanelRows;
      }
      prefetch<kCacheLineBytes>(group + kPrefetchBytes);  // The escapes between two tiles' groups.
    }
    if (index < columns) {
      Column<Isa> last[kGroupColumns];
      read_group(group, pending, base, 0,
                 [&](size_t i, const Column<Isa>& column) ZUBDA_INLINE_LAMBDA { last[i] = column; });
      for (size_t i = 0; index + i < columns; ++i) sink(index + i, last[i]);
    }
    return group;
  }
};

}  // namespace zubda::cpu
