#include "formats/quant/codec.h"

#include <cmath>
#include <vector>

#include "formats/quant/rotation.h"
#include "formats/quant/trellis.h"

namespace zubda::quant {
namespace {

/// Where a quad lies in a plane of `bits` a code.
struct Place {
  Place(const Codebook& book, size_t quad, int bits)
      : offset((book.is_trellis ? quad % (2 * static_cast<size_t>(bits)) : quad * bits / 8) * kQuadBytes),
        shift(static_cast<int>(book.is_trellis ? quad / (2 * static_cast<size_t>(bits)) * bits
                                               : quad * bits % 8)),
        mask((1 << bits) - 1) {}
  size_t offset;
  int shift;
  int mask;
};

template <size_t kRow>
size_t encode(const std::byte* values, PanelShape shape, std::byte* panel) {
  const Codebook& book = Codebook::all()[kRow];
  const size_t groups = groups_in(shape.columns);
  std::vector<float> rotated(groups * kGroupColumns * kPanelRows);
  const auto group_at = [&](size_t group) -> GroupValues& {
    return reinterpret_cast<GroupValues*>(rotated.data())[group];
  };
  float row_scales[kPanelRows] = {};
  for (size_t group = 0; group < groups; ++group) {
    GroupValues& weights = group_at(group);
    const size_t first = group * kGroupColumns;
    for (size_t row = 0; row < shape.rows; ++row) {
      for (size_t column = first; column < std::min(shape.columns, first + kGroupColumns); ++column) {
        weights[column - first][row] = load<float>(values + (row * shape.columns + column) * sizeof(float));
      }
    }
    rotate(weights[0], kPanelRows, kPanelRows, kWeightRotationScale);
    put_in_places(weights[0], kPanelRows, kPanelRows);
    for (const auto& column : weights) {
      for (size_t row = 0; row < kPanelRows; ++row)
        row_scales[row] = std::max(row_scales[row], std::abs(column[row]));
    }
  }
  for (float& scale : row_scales) scale = row_scale_for(book, scale);
  std::memcpy(panel, row_scales, sizeof row_scales);
  for (size_t group = 0; group < groups; ++group) {
    Group rounded;
    round_group(book, group_at(group), row_scales, rounded);
    pack_group(book, rounded, panel + kPanelHeaderBytes + group * group_bytes(book.bits));
  }
  return panel_bytes(book.bits, shape.columns);
}

template <size_t kRow>
void decode(const std::byte* panel, PanelShape shape, std::byte* values) {
  for (size_t row = 0; row < shape.rows; ++row) {
    decode_row(Codebook::all()[kRow], panel, row,
               {reinterpret_cast<float*>(values) + row * shape.columns, shape.columns});
  }
}

template <size_t kRow>
constexpr Format format() {
  constexpr QuantizedFormat kFormat = kQuantizedFormats[kRow];
  const auto fits = [](std::span<const std::byte> panel, size_t columns) {
    return panel.size() >= panel_bytes(kQuantizedFormats[kRow].bits, columns);
  };
  return {kFormat.id, kFormat.name, DType::kF32, encode<kRow>, decode<kRow>, fits, kFormat.bits};
}

}  // namespace

void pack_group(const Codebook& book, const Group& group, std::byte* out) {
  std::memcpy(out, group.scales, kPanelRows);
  const int low = low_bits(book.bits);
  auto* planes = reinterpret_cast<uint8_t*>(out + kPanelRows);
  std::memset(planes, 0, plane_bytes(book.bits));
  uint8_t codes[kQuads][kQuadBytes];
  TrellisState states[kPanelRows];
  for (size_t step = 0; step < kGroupColumns; ++step) {
    const size_t column = column_at_step(step);
    for (size_t row = 0; row < kPanelRows; ++row) {
      uint8_t& code = codes[column / 4][4 * row + column % 4] = book.code_of(group.levels[column][row]);
      if (book.is_trellis) states[row] = states[row].after(code = states[row].code_of(code));
    }
  }
  for (int first = 0, bits = low; bits != 0; first += bits, bits = book.bits - first) {
    for (size_t quad = 0; quad < kQuads; ++quad) {
      const Place place(book, quad, bits);
      uint8_t* __restrict to = planes + plane_bytes(first) + place.offset;
      for (size_t i = 0; i < kQuadBytes; ++i) to[i] |= (codes[quad][i] >> first & place.mask) << place.shift;
    }
  }
}

void decode_row(const Codebook& book, const std::byte* panel, size_t row, std::span<float> out) {
  const int low = low_bits(book.bits);
  const auto* group = reinterpret_cast<const uint8_t*>(panel + kPanelHeaderBytes);
  for (size_t first = 0; first < out.size(); first += kGroupColumns, group += group_bytes(book.bits)) {
    const float scale = scale_value(group[row]) * load<float>(panel + row * sizeof(float));
    const auto field = [&](size_t plane, size_t column, int bits) {
      if (bits == 0) return 0;
      const Place place(book, column / 4, bits);
      return group[kPanelRows + plane + place.offset + 4 * row + column % 4] >> place.shift & place.mask;
    };
    float values[kGroupColumns];
    TrellisState state;
    for (size_t step = 0; step < kGroupColumns; ++step) {
      const size_t column = column_at_step(step);
      const unsigned code = field(0, column, low) | field(plane_bytes(low), column, book.bits - low) << low;
      values[column] =
          scale * static_cast<float>(book.level_of(book.is_trellis ? state.index_of(code) : code));
      state = state.after(code);
    }
    rotate_back(values, 1, 1);
    std::copy_n(values, std::min(kGroupColumns, out.size() - first), &out[first]);
  }
}

constinit const std::array<Format, kQuantizedFormatCount> kFormats =
    for_each_quantized_format([]<size_t kRow>() { return format<kRow>(); });

}  // namespace zubda::quant
