#include "formats/quant/codec.h"

#include <cmath>
#include <vector>

#include "formats/quant/rotation.h"

namespace zubda::quant {
namespace {

/// Where a quad lies in a plane of `bits` a code.
struct Place {
  Place(size_t quad, int bits)
      : offset(quad * bits / 8 * kQuadBytes),
        shift(static_cast<int>(quad * bits % 8)),
        mask((1 << bits) - 1) {}
  size_t offset;
  int shift;
  int mask;
};

template <int kBits>
size_t encode(const std::byte* values, PanelShape shape, std::byte* panel) {
  const Codebook& book = Codebook::with_bits(kBits);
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
    pack_group(book, rounded, panel + kPanelHeaderBytes + group * group_bytes(kBits));
  }
  return panel_bytes(kBits, shape.columns);
}

template <int kBits>
void decode(const std::byte* panel, PanelShape shape, std::byte* values) {
  for (size_t row = 0; row < shape.rows; ++row) {
    decode_row(Codebook::with_bits(kBits), panel, row,
               {reinterpret_cast<float*>(values) + row * shape.columns, shape.columns});
  }
}

template <int kBits>
constexpr Format format(FormatId id, std::string_view name) {
  const auto fits = [](std::span<const std::byte> panel, size_t columns) {
    return panel.size() >= panel_bytes(kBits, columns);
  };
  return {id, name, DType::kF32, encode<kBits>, decode<kBits>, fits, kBits};
}

}  // namespace

void pack_group(const Codebook& book, const Group& group, std::byte* out) {
  std::memcpy(out, group.scales, kPanelRows);
  const int low = low_bits(book.bits);
  auto* planes = reinterpret_cast<uint8_t*>(out + kPanelRows);
  std::memset(planes, 0, plane_bytes(book.bits));
  for (size_t quad = 0; quad < kQuads; ++quad) {
    uint8_t codes[kQuadBytes];
    for (size_t column = 0; column < 4; ++column) {
      for (size_t row = 0; row < kPanelRows; ++row)
        codes[4 * row + column] = book.code_of(group.levels[4 * quad + column][row]);
    }
    const Place first(quad, low);
    for (size_t i = 0; i < kQuadBytes; ++i)
      planes[first.offset + i] |= (codes[i] & first.mask) << first.shift;
    const Place second(quad, book.bits - low);
    for (size_t i = 0; second.mask != 0 && i < kQuadBytes; ++i)
      planes[plane_bytes(low) + second.offset + i] |= codes[i] >> low << second.shift;
  }
}

void decode_row(const Codebook& book, const std::byte* panel, size_t row, std::span<float> out) {
  const int low = low_bits(book.bits);
  const auto* group = reinterpret_cast<const uint8_t*>(panel + kPanelHeaderBytes);
  for (size_t first = 0; first < out.size(); first += kGroupColumns, group += group_bytes(book.bits)) {
    const float scale = scale_value(group[row]) * load<float>(panel + row * sizeof(float));
    const auto field = [&](size_t plane, size_t column, int bits) {
      const Place place(column / 4, bits);
      return bits == 0 ? 0
                       : group[kPanelRows + plane + place.offset + 4 * row + column % 4] >> place.shift &
                             place.mask;
    };
    float values[kGroupColumns];
    for (size_t column = 0; column < kGroupColumns; ++column) {
      values[column] =
          scale * static_cast<float>(book.level_of(field(0, column, low) |
                                                   field(plane_bytes(low), column, book.bits - low) << low));
    }
    rotate_back(values, 1, 1);
    std::copy_n(values, std::min(kGroupColumns, out.size() - first), &out[first]);
  }
}

constinit const std::array<Format, kQuantizedFormatCount> kFormats =
    for_each_quantized_format([]<size_t kRow>() {
      return format<kQuantizedFormats[kRow].bits>(kQuantizedFormats[kRow].id, kQuantizedFormats[kRow].name);
    });

}  // namespace zubda::quant
