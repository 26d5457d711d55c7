#include "formats/blocks/codec.h"

#include "base/float16.h"
#include "formats/blocks/unpackers.h"

namespace zubda::blocks {
namespace {

using Words = uint32_t __attribute__((vector_size(16)));

/// Calls visit(at, width) for each field of a block. Four words in a row count as one field.
template <typename Type>
[[gnu::always_inline]] inline void for_each_field(const auto& visit) {
  constexpr size_t kShortEnd = Type::kShortAt + Type::kShortBytes;
  constexpr size_t kBegin = Type::kShortAt == 0 ? kShortEnd : 0;
  constexpr size_t kEnd = Type::kShortAt == 0 ? Type::kBytes : Type::kShortAt;
  constexpr size_t kWidth = Type::kShortBytes % 2 == 0 ? 2 : 1;
  for (size_t at = Type::kShortAt; at < kShortEnd; at += kWidth)
    visit(at, std::integral_constant<size_t, kWidth>());
  size_t at = kBegin;
  for (; at + sizeof(Words) <= kEnd; at += sizeof(Words))
    visit(at, std::integral_constant<size_t, sizeof(Words)>());
  for (; at < kEnd; at += 4) visit(at, std::integral_constant<size_t, 4>());
}

/// Transposes 4 x 4 words.
[[gnu::always_inline]] inline void turn_words(const std::byte* from, size_t from_step, std::byte* to,
                                              size_t to_step) {
  const auto row = [&](size_t index) { return load<Words>(from + index * from_step); };
  const Words low[] = {__builtin_shufflevector(row(0), row(1), 0, 4, 1, 5),
                       __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5)};
  const Words high[] = {__builtin_shufflevector(row(0), row(1), 2, 6, 3, 7),
                        __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7)};
  store(to, __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5));
  store(to + to_step, __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7));
  store(to + 2 * to_step, __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5));
  store(to + 3 * to_step, __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7));
}

/// Moves one field of `rows` rows between a panel and the file's order.
template <size_t kWidth, bool kToPanel>
[[gnu::noinline]] void move_field(const std::byte* from, std::byte* to, size_t rows, size_t row_bytes) {
  constexpr size_t kLane = std::min<size_t>(kWidth, 4);
  constexpr size_t kLine = kPanelRows * kLane;
  const size_t from_row = kToPanel ? row_bytes : kLane;
  const size_t to_row = kToPanel ? kLane : row_bytes;
  size_t row = 0;
  for (; kWidth == sizeof(Words) && row + 4 <= rows; row += 4)
    turn_words(from + row * from_row, kToPanel ? row_bytes : kLine, to + row * to_row,
               kToPanel ? kLine : row_bytes);
  for (; row < rows; ++row) {
    for (size_t word = 0; word < kWidth / kLane; ++word)
      std::memcpy(to + row * to_row + word * (kToPanel ? kLine : kLane),
                  from + row * from_row + word * (kToPanel ? kLane : kLine), kLane);
  }
}

template <typename Type>
size_t encode(const std::byte* values, PanelShape shape, std::byte* panel) {
  const size_t row_bytes = shape.columns / Type::kColumns * Type::kBytes;
  if (shape.rows < kPanelRows) std::memset(panel, 0, kPanelRows * row_bytes);
  for (size_t block = 0; block < row_bytes; block += Type::kBytes) {
    for_each_field<Type>([&](size_t at, auto width) {
      move_field<width, true>(values + block + at, panel + (block + at) * kPanelRows, shape.rows, row_bytes);
    });
  }
  return kPanelRows * row_bytes;
}

template <typename Type>
void decode(const std::byte* panel, PanelShape shape, std::byte* values) {
  const size_t row_bytes = shape.columns / Type::kColumns * Type::kBytes;
  for (size_t block = 0; block < row_bytes; block += Type::kBytes) {
    for_each_field<Type>([&](size_t at, auto width) {
      move_field<width, false>(panel + (block + at) * kPanelRows, values + block + at, shape.rows, row_bytes);
    });
  }
}

template <typename Type>
bool fits(std::span<const std::byte> panel, size_t columns) {
  return columns % Type::kColumns == 0 &&
         panel.size() >= kPanelRows * (columns / Type::kColumns) * Type::kBytes;
}

/// The fields of one row's block, as vectors of one lane.
struct OneRow {
  using U32 = uint32_t __attribute__((vector_size(4)));
  using I32 = int32_t __attribute__((vector_size(4)));
  using F32 = float __attribute__((vector_size(4)));
  using Bytes = uint8_t __attribute__((vector_size(4)));
  static constexpr uint8_t kSignFlip = 0x80;

  template <typename Field>
  Field field(size_t at) const {
    return load<Field>(place.data + at * place.rows + place.row * sizeof(Field));
  }
  U32 word(size_t at) const { return U32{field<uint32_t>(at)}; }
  U32 u16(size_t at) const { return U32{field<uint16_t>(at)}; }
  U32 byte(size_t at) const { return U32{field<uint8_t>(at)}; }
  F32 f16(size_t at) const { return F32{f16_to_float(field<uint16_t>(at))}; }
  static U32 gather_pairs(const auto& grid, U32 indices) {
    return U32{grid.points[indices[0] & 0xFFFF]} | U32{grid.points[indices[0] >> 16]} << 16;
  }
  static U32 look_up(const uint8_t* table, U32 indices) {
    const auto index = Bytes(indices);
    return U32(Bytes{table[index[0]], table[index[1]], table[index[2]], table[index[3]]});
  }
  template <size_t kBit>
  static U32 spread_bits(U32 bits, uint8_t value) {
    return ((bits >> kBit & 15) * 0x204081 & 0x01010101) * value;
  }

  RowPlace place;
};

template <typename Type>
void decode_values(RowPlace place, std::span<float> out) {
  OneRow in = {place};
  for (float* to = out.data(); to != out.data() + out.size(); in.place.data += Type::kBytes * place.rows) {
    for (size_t group = 0; group < Type::kColumns / kGroupColumns; ++group) {
      uint32_t quads[kGroupQuads];
      [&]<size_t... kQuad>(std::index_sequence<kQuad...>) {
        ((quads[kQuad] = Type::template codes<kQuad>(in, group)[0]), ...);
      }
      (std::make_index_sequence<kGroupQuads>());
      const auto* codes = reinterpret_cast<const uint8_t*>(quads);
      for (size_t first = 0; first < kGroupColumns; first += Type::kSpan, to += Type::kSpan) {
        const size_t span = (group * kGroupColumns + first) / Type::kSpan;
        const float scale = Type::scale(in, span)[0];
        float minimum = -0.0F;
        if constexpr (Type::kZero == 0) minimum = Type::minimum(in, span)[0];
        for (size_t i = 0; i < Type::kSpan; ++i)
          to[i] = scale * static_cast<float>(codes[first + i] - Type::kZero) + minimum;
      }
    }
  }
}

constexpr auto kDecoders = for_each_type([]<typename Type>() { return &decode_values<Type>; });

}  // namespace

constexpr std::array<Format, std::size(kBlockTypes)> kFormats = for_each_type([]<typename Type>() {
  return Format{static_cast<FormatId>(Type::kType.type()),
                Type::kType.name,
                Type::kType.type(),
                encode<Type>,
                decode<Type>,
                fits<Type>};
});

void decode_row(DType type, RowPlace place, std::span<float> out) {
  kDecoders[block_type_row(type)](place, out);
}

}  // namespace zubda::blocks
