#include "formats/exact.h"

#include <algorithm>
#include <array>
#include <utility>

#include "formats/transpose.h"

namespace zubda {
namespace exact {
namespace {

// Every 64-bit CPU has 16-byte vectors.
using Bytes = uint8_t __attribute__((vector_size(16)));
using Words = uint16_t __attribute__((vector_size(16)));

static_assert(kTileColumns == kTransposeColumns);

/// The base whose window holds most of a sample of the panel, to a quarter of an exponent.
uint16_t choose_base(const std::byte* values, PanelShape shape) {
  constexpr size_t kBinShift = 5;
  constexpr size_t kBins = 0x8000 >> kBinShift;
  constexpr size_t kWindowBins = 0x400 >> kBinShift;
  constexpr size_t kSamplesPerRow = 96;
  std::array<uint32_t, kBins> counts{};
  // Each row gives one stretch, further right than the last row's: few cache lines, from all over the panel.
  const size_t samples = std::min(shape.columns, kSamplesPerRow);
  for (size_t row = 0; row < shape.rows; ++row) {
    const std::byte* stretch =
        values + 2 * (row * shape.columns + (shape.columns - samples) * row / shape.rows);
#pragma GCC unroll 4
    for (size_t i = 0; i < samples; ++i) ++counts[(load<uint16_t>(stretch + 2 * i) & 0x7FFF) >> kBinShift];
  }
  // Count and bin share one key, so that the search has no branch.
  uint32_t inside = 0;
  for (size_t bin = 0; bin + 1 < kWindowBins; ++bin) inside += counts[bin];
  uint32_t best = 0;
  for (uint32_t first = 0; first + kWindowBins <= kBins; ++first) {
    inside += counts[first + kWindowBins - 1];
    best = std::max(best, inside << 16 | first);
    inside -= counts[first];
  }
  return static_cast<uint16_t>(best << kBinShift);
}

/// Bit i is the top bit of byte i.
[[gnu::always_inline]] inline uint32_t top_bits(Bytes bytes) {
#ifdef __SSE2__
  using Chars = char __attribute__((vector_size(16)));
  return __builtin_ia32_pmovmskb128(Chars(bytes));
#else
  using Halves = uint64_t __attribute__((vector_size(16)));
  const Halves gathered = Halves(bytes & 0x80) * 0x0002040810204081 >> 56;
  return gathered[1] << 8 | gathered[0];
#endif
}

/// One tile before its length is known.
struct TileParts {
  std::byte groups[kTileColumns / kGroupColumns][kGroupBytes];
  uint8_t high[kTileValues];
  uint16_t escaped[kTileValues / 16];  ///< One bit for each place.
};

/// Every second byte from kFirst on: in each 16 of the result, eight of `a`, then eight of `b`.
template <size_t kFirst, typename Vector, size_t... kByte>
[[gnu::always_inline]] inline Vector alternate_bytes(Vector a, Vector b,
                                                     std::index_sequence<kByte...> /*bytes*/) {
  return __builtin_shufflevector(
      a, b, (kByte / 16 * 16 + kByte % 8 * 2 + kFirst + kByte % 16 / 8 * sizeof(Vector))...);
}

/// A vector's worth of positions from `at` on.
template <typename WideBytes, typename WideWords>
[[gnu::always_inline]] inline void split_group(const ColumnBlock& columns, size_t group, size_t at,
                                               uint16_t base, TileParts& tile) {
  constexpr size_t kWidth = sizeof(WideBytes);
  const auto odd_signs = WideBytes(WideWords{} + 0x8000);
  std::byte* out = tile.groups[group] + at;
  WideBytes code[kGroupColumns];
#pragma GCC unroll 8
  for (size_t i = 0; i < kGroupColumns; ++i) {
    const size_t column = group * kGroupColumns + i;
    const auto first = WideBytes(load<WideWords>(&columns[column][at / 2]) - base);
    const auto second = WideBytes(load<WideWords>(&columns[column][16 + at / 2]) - base);
    const WideBytes high = alternate_bytes<1>(first, second, std::make_index_sequence<kWidth>());
    const auto escaped = WideBytes((high & kEscapeMask) != 0);
    store(out + kCodeBytes + i * kPanelRows,
          alternate_bytes<0>(first, second, std::make_index_sequence<kWidth>()));
    store(&tile.high[column * kPanelRows + at], high);
    for (size_t part = 0; part < kWidth; part += sizeof(Bytes)) {
      tile.escaped[(column * kPanelRows + at + part) / sizeof(Bytes)] =
          top_bits(load<Bytes>(reinterpret_cast<const std::byte*>(&escaped) + part));
    }
    // An escape's lowest place bit lands on the sign, which saves the decoder a mask. Undo that here.
    code[i] = (high ^ (escaped & odd_signs)) & kCodeMask;
  }
  const auto magnitude = [&](size_t i, int bit) __attribute__((always_inline)) {
    return WideBytes(WideWords(code[i] & 3) << bit);
  };
  const auto sign = [&](size_t i, int bit) __attribute__((always_inline)) {
    return WideBytes(WideWords(code[i] & 0x80) >> (7 - bit));
  };
  store(out, code[0] | magnitude(3, 2) | sign(3, 4) | magnitude(6, 5));
  store(out + kPanelRows, code[1] | magnitude(4, 2) | sign(4, 4) | magnitude(7, 5));
  store(out + 2 * kPanelRows, code[2] | magnitude(5, 2) | sign(5, 4) | sign(6, 5) | sign(7, 6));
}

/// Returns their count. Words of 64 places queue until they are empty, which takes no branch on their bits.
size_t list_escapes(const TileParts& tile, size_t values, uint16_t* escapes) {
  uint64_t pending[kTileValues + 1];
  uint16_t firsts[kTileValues + 1];
  size_t queued = 0;
  const auto enqueue = [&](uint64_t word, size_t first) {
    pending[queued] = word;
    firsts[queued] = first;
    queued += word != 0 ? 1 : 0;
  };
  for (size_t first = 0; first < values; first += 64)
    enqueue(load<uint64_t>(&tile.escaped[first / 16]), first);
  for (size_t i = 0; i < queued; ++i) {
    const size_t place = firsts[i] + __builtin_ctzll(pending[i]);
    escapes[i] = place << 5 | (tile.high[place] & kEscapeMask) >> 2;
    enqueue(pending[i] & (pending[i] - 1), firsts[i]);
  }
  return queued;
}

size_t groups_in_tile(size_t first, size_t columns) {
  return divide_up(std::min(kTileColumns, columns - first), kGroupColumns);
}

template <typename WideBytes, typename WideWords>
[[gnu::always_inline]] inline size_t encode_with(const std::byte* values, PanelShape shape,
                                                 std::byte* panel) {
  constexpr size_t kWidth = sizeof(WideBytes);
  const size_t limit = plain_panel_bytes(DType::kBF16, shape.columns);
  const uint16_t base = choose_base(values, shape);
  store(panel, base);
  size_t size = kPanelHeaderBytes;
  for (size_t first = 0; first < shape.columns; first += kTileColumns) {
    alignas(kCacheLineBytes) ColumnBlock columns;
    transpose_columns(values, shape, first, RowOrder::kPaired, base, columns);
    TileParts tile;
    const size_t groups = groups_in_tile(first, shape.columns);
    for (size_t group = 0; group < groups; ++group) {
      for (size_t at = 0; at < kGroupBytes; at += kCacheLineBytes)
        __builtin_prefetch(panel + size + group * kGroupBytes + at, 1);
      for (size_t at = 0; at < kPanelRows; at += kWidth)
        split_group<WideBytes, WideWords>(columns, group, at, base, tile);
    }
    uint16_t head[kTileValues + 2];
    head[0] = list_escapes(tile, groups * kGroupColumns * kPanelRows, head + 1);
    const size_t head_bytes = sizeof(uint16_t) * (1 + head[0]);
    if (size + head_bytes + groups * kGroupBytes >= limit) return 0;
    std::memcpy(panel + size, head, head_bytes);
    // Not one memcpy, which compilers turn into a string instruction that is slow at odd addresses.
    for (size_t group = 0; group < groups; ++group) {
#pragma GCC unroll 22
      for (size_t at = 0; at < kGroupBytes; at += kWidth)
        std::memcpy(panel + size + head_bytes + group * kGroupBytes + at, tile.groups[group] + at, kWidth);
    }
    size += head_bytes + groups * kGroupBytes;
  }
  return size;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] size_t encode_avx2(const std::byte* values, PanelShape shape, std::byte* panel) {
  using Bytes32 = uint8_t __attribute__((vector_size(32)));
  using Words32 = uint16_t __attribute__((vector_size(32)));
  return encode_with<Bytes32, Words32>(values, shape, panel);
}
#endif

size_t encode(const std::byte* values, PanelShape shape, std::byte* panel) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return encode_avx2(values, shape, panel);
#endif
  return encode_with<Bytes, Words>(values, shape, panel);
}

/// Fills `high[8][32]`, by position.
void expand_codes(const std::byte* group, uint8_t* high) {
  for (size_t at = 0; at < kPanelRows; at += sizeof(Bytes)) {
    const Bytes codes[3] = {load<Bytes>(group + at), load<Bytes>(group + kPanelRows + at),
                            load<Bytes>(group + 2 * kPanelRows + at)};
    [&]<size_t... kColumn>(std::index_sequence<kColumn...>) {
      (store(high + kColumn * kPanelRows + at, high_bytes<kColumn, Words>(codes)), ...);
    }
    (std::make_index_sequence<kGroupColumns>());
  }
}

void decode(const std::byte* panel, PanelShape shape, std::byte* values) {
  const auto base = load<uint16_t>(panel);
  const std::byte* next = panel + kPanelHeaderBytes;
  for (size_t first = 0; first < shape.columns; first += kTileColumns) {
    uint8_t corrections[kTileValues] = {};
    uint8_t high[kTileValues];
    uint8_t low[kTileValues];
    next = scatter_escapes(next, corrections);
    for (size_t group = 0; group < groups_in_tile(first, shape.columns); ++group, next += kGroupBytes) {
      expand_codes(next, high + group * kGroupColumns * kPanelRows);
      std::memcpy(low + group * kGroupColumns * kPanelRows, next + kCodeBytes, kGroupBytes - kCodeBytes);
    }
    const size_t count = std::min(kTileColumns, shape.columns - first);
    for (size_t position = 0; position < kPanelRows; ++position) {
      if (row_at(position) >= shape.rows) continue;
      std::byte* row = values + 2 * (row_at(position) * shape.columns + first);
      for (size_t column = 0; column < count; ++column) {
        const size_t place = column * kPanelRows + position;
        store<uint16_t>(row + 2 * column, ((high[place] ^ corrections[place]) << 8 | low[place]) + base);
      }
    }
  }
}

bool fits(std::span<const std::byte> panel, size_t columns) {
  size_t size = kPanelHeaderBytes;
  for (size_t first = 0; first < columns; first += kTileColumns) {
    if (size + sizeof(uint16_t) > panel.size()) return false;
    const size_t escapes = size + sizeof(uint16_t);
    const size_t escapes_end = escapes + sizeof(uint16_t) * load<uint16_t>(&panel[size]);
    const size_t groups = groups_in_tile(first, columns);
    size = escapes_end + groups * kGroupBytes;
    if (size > panel.size()) return false;
    const size_t places = groups * kGroupColumns * kPanelRows;
    for (size_t at = escapes; places < kTileValues && at < escapes_end; at += sizeof(uint16_t)) {
      if (size_t{load<uint16_t>(&panel[at])} >> 5 >= places) return false;
    }
  }
  return true;
}

}  // namespace
}  // namespace exact

const Format kExactFormat = {FormatId::kExact, "exact",       DType::kBF16,
                             exact::encode,    exact::decode, exact::fits};

}  // namespace zubda
