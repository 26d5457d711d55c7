#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/bits.h"
#include "formats/format.h"

// Kernels are templates over an instruction set, written in the compiler's vector types. An instruction set
// derives from Vectors and adds what those types cannot say:
//
//   kTileRows                 rows of a register tile, each of which takes 32 / kLanes accumulators
//   kTileUnroll               columns in one round of the tile's loop
//   fma(a, b, c)              a * b + c, rounded once
//   load_f16, store_f16
//
// It is declared in an unnamed namespace, so that the linker can never swap one set's code for another's.
// For the same reason, kernels call nothing that is not either such a template or always inlined.

#define ZUBDA_INLINE [[gnu::always_inline]] inline
#define ZUBDA_INLINE_LAMBDA __attribute__((always_inline))

namespace zubda::cpu {

template <typename Lane, size_t kBytes>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using): GCC needs typedef.
};

template <size_t kLaneCount>
struct Vectors {
  static constexpr size_t kLanes = kLaneCount;
  /// Vectors in one column of a panel.
  static constexpr size_t kPerColumn = kPanelRows / kLanes;

  using F32 = typename VectorOf<float, 4 * kLanes>::Type;
  using U32 = typename VectorOf<uint32_t, 4 * kLanes>::Type;
  using U16 = typename VectorOf<uint16_t, 4 * kLanes>::Type;
  using I32 = typename VectorOf<int32_t, 4 * kLanes>::Type;
  using Bytes = typename VectorOf<uint8_t, 4 * kLanes>::Type;

  /// From kLanes signed bytes.
  ZUBDA_INLINE static U32 extend_signs(const std::byte* from) {
    return U32(__builtin_convertvector(load<typename VectorOf<int8_t, kLanes>::Type>(from), I32));
  }
  /// From kLanes unsigned 16-bit integers.
  ZUBDA_INLINE static U32 extend_halves(const std::byte* from) {
    return __builtin_convertvector(load<typename VectorOf<uint16_t, 2 * kLanes>::Type>(from), U32);
  }
  /// table[index] for each half of a lane. The table has one entry more than kEntries.
  template <size_t kEntries>
  ZUBDA_INLINE static U32 gather_pairs(const uint16_t* table, U32 indices) {
    auto halves = U16(indices);
    for (size_t i = 0; i < 2 * kLanes; ++i) halves[i] = table[halves[i]];
    return U32(halves);
  }
  ZUBDA_INLINE static void store_low_bytes(std::byte* to, U32 values) {
    store(to, __builtin_convertvector(values, typename VectorOf<uint8_t, kLanes>::Type));
  }
  ZUBDA_INLINE static F32 min(F32 a, F32 b) { return a < b ? a : b; }
  ZUBDA_INLINE static F32 broadcast(float value) { return value - F32{}; }
  ZUBDA_INLINE static F32 max(F32 a, F32 b) { return a > b ? a : b; }
};

/// The 32 values of a panel's column, in row order.
template <typename Isa>
struct Column {
  typename Isa::F32 part[Isa::kPerColumn];
};

/// Calls body(i) for i in [0, kCount), with i a constant.
template <size_t kCount, typename Body>
ZUBDA_INLINE void unrolled(const Body& body) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) ZUBDA_INLINE_LAMBDA {
    (body(std::integral_constant<size_t, kIndex>()), ...);
  }
  (std::make_index_sequence<kCount>());
}

/// sum += a * b, in an instruction set's own way if it has one.
template <typename Isa>
ZUBDA_INLINE void add_product(typename Isa::F32& sum, typename Isa::F32 a, typename Isa::F32 b) {
  if constexpr (requires { Isa::add_product(sum, a, b); }) {
    Isa::add_product(sum, a, b);
  } else {
    sum = Isa::fma(a, b, sum);
  }
}

template <typename Isa>
ZUBDA_INLINE typename Isa::F32 load_floats(const float* from) {
  return load<typename Isa::F32>(from);
}

/// 16-bit elements are F16.
template <typename Isa>
ZUBDA_INLINE typename Isa::F32 load_floats(const uint16_t* from) {
  return Isa::load_f16(from);
}

template <typename Isa>
ZUBDA_INLINE typename Isa::F32 load_floats(const int8_t* from) {
  return __builtin_convertvector(
      typename Isa::I32(Isa::extend_signs(reinterpret_cast<const std::byte*>(from))), typename Isa::F32);
}

template <typename Isa>
ZUBDA_INLINE void store_column(float* to, const Column<Isa>& column) {
#pragma GCC unroll 8
  for (size_t i = 0; i < Isa::kPerColumn; ++i) store(to + i * Isa::kLanes, column.part[i]);
}

constexpr int kIntoL1 = 3;
constexpr int kIntoL2 = 2;

template <size_t kBytes, int kLocality = kIntoL1>
ZUBDA_INLINE void prefetch(const void* from) {
  unrolled<divide_up(kBytes, kCacheLineBytes)>([&](auto line) ZUBDA_INLINE_LAMBDA {
    __builtin_prefetch(static_cast<const char*>(from) + line * kCacheLineBytes, 0, kLocality);
  });
}

ZUBDA_INLINE constexpr size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
ZUBDA_INLINE constexpr size_t larger(size_t a, size_t b) { return a > b ? a : b; }

}  // namespace zubda::cpu
