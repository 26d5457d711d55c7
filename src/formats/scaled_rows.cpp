#include "formats/scaled_rows.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/float16.h"
#include "formats/blocks/integer_types.h"
#include "formats/blocks/linear_types.h"
#include "formats/fp8.h"

namespace zubda {
namespace {

constexpr DType kInt4G128 = blocks::INT4_G128::kType.type();
constexpr DType kInt4G32 = blocks::INT4_G32::kType.type();
constexpr DType kMxFp4 = blocks::MXFP4::kType.type();
constexpr DType kNvFp4 = blocks::NVFP4::kType.type();

struct Holder {
  DType type;
  size_t span;  ///< Columns that share a scale.
};

/// The block types that can hold a form exactly.
std::vector<Holder> holders_of(const ScaledForm& form) {
  if (form.code == Code::kE2M1)
    return {form.scale_type == DType::kF8E8M0 ? Holder{kMxFp4, 32} : Holder{kNvFp4, 16}};
  const bool fits_a_byte = form.code == Code::kUint4 || form.symmetric;
  if (form.scale_type != DType::kF32 && (form.code == Code::kUint4 || !fits_a_byte))
    return {{kInt4G128, 128}, {kInt4G32, 32}};
  if (fits_a_byte) return {{blocks::INT8_G128::kType.type(), 128}, {blocks::INT8_G32::kType.type(), 32}};
  return {};
}

/// The first half of the codes goes into the low nibbles.
template <size_t kCodes>
void write_nibbles(const uint8_t* __restrict codes, std::byte* __restrict out, int shift = 0) {
  for (size_t i = 0; i < kCodes / 2; ++i)
    out[i] = static_cast<std::byte>((codes[i] >> shift & 15) | (codes[kCodes / 2 + i] >> shift) << 4);
}

}  // namespace

RowJoiner::RowJoiner(const ScaledForm& form, std::vector<uint32_t> groups)
    : form_(form), groups_(std::move(groups)), stored_columns_(form.columns) {
  if (form.code == Code::kE4M3) {
    if (form.groups() == 1 || form.group_columns % kFP8BlockElements == 0) type_ = DType::kScaledFP8;
    return;
  }
  std::vector<size_t> sizes(form.groups());
  for (const uint32_t group : groups_) ++sizes[group];
  for (size_t group = 0; groups_.empty() && group < sizes.size(); ++group)
    sizes[group] = std::min(form.group_columns, form.columns - group * form.group_columns);
  for (const auto& [type, span] : holders_of(form)) {
    size_t columns = 0;
    for (const size_t size : sizes) columns += round_up(size, span);
    columns = round_up(columns, dtype_block(type));
    if (span_ != 0 && dtype_bytes(type, columns) >= dtype_bytes(type_, stored_columns_)) continue;
    std::tie(type_, span_, stored_columns_) = std::tie(type, span, columns);
  }
  if (span_ != 0) arrange_columns(sizes);
}

void RowJoiner::arrange_columns(const std::vector<size_t>& sizes) {
  twice_ = code_bits(form_.code) == 8 && !form_.symmetric;
  std::vector<size_t> places;
  for (size_t group = 0; group < sizes.size(); ++group) {
    places.push_back(span_groups_.size() * span_);
    span_groups_.insert(span_groups_.end(), divide_up(sizes[group], span_), group);
  }
  span_groups_.resize(stored_columns_ / span_);
  if (groups_.empty() && stored_columns_ == form_.columns && !twice_) return;
  order_.assign(stored_columns_ * (twice_ ? 2 : 1), kNoColumn);
  for (size_t column = 0; column < form_.columns; ++column)
    order_[places[groups_.empty() ? column / form_.group_columns : groups_[column]]++] = column;
  if (twice_) std::copy_n(order_.data(), stored_columns_, &order_[stored_columns_]);
  stored_columns_ = order_.size();
}

const char* RowJoiner::check(const ScaledRow& row) {
  const size_t groups = form_.groups();
  scales_.resize(groups);
  const auto* bytes = reinterpret_cast<const uint8_t*>(row.scales);
  if (form_.scale_type == DType::kF8E4M3) {
    std::transform(bytes, bytes + groups, scales_.begin(), e4m3_to_float);
    if (std::ranges::any_of(scales_, [](float scale) { return scale < 0; })) return "a negative scale";
  } else if (form_.scale_type == DType::kF8E8M0) {
    std::transform(bytes, bytes + groups, scales_.begin(),
                   [](uint32_t bits) { return std::bit_cast<float>(std::max(bits << 23, 1U << 22)); });
  } else {
    widen_to_float(form_.scale_type, {row.scales, dtype_bytes(form_.scale_type, groups)}, scales_.data());
  }
  // Kernels multiply a scale by up to 256 before they use it.
  if (!std::ranges::all_of(scales_, [](float scale) { return std::isfinite(scale * kFP8Shortfall); }))
    return "a scale that is NaN or too large";
  if (form_.code == Code::kE4M3) {
    uint8_t highest = 0;
    const auto* codes = reinterpret_cast<const uint8_t*>(row.codes);
    for (size_t i = 0, end = form_.columns; i < end; ++i)
      highest = std::max<uint8_t>(highest, codes[i] & 0x7F);
    if (highest == 0x7F) return "a weight that is NaN";
  } else if (code_bits(form_.code) == 8 && form_.symmetric) {
    if (std::count(row.zero_points, row.zero_points + groups, 128) != static_cast<ptrdiff_t>(groups))
      return "zero points that are not those of the symmetric scheme in config.json";
  }
  return nullptr;
}

const uint8_t* RowJoiner::unpack(const ScaledRow& row) {
  const auto* __restrict in = reinterpret_cast<const uint8_t*>(row.codes);
  if (form_.code == Code::kUint8 || form_.code == Code::kE4M3) return in;
  const size_t columns = form_.columns;
  codes_.resize(columns + 1);
  uint8_t* __restrict out = codes_.data();
  if (form_.code == Code::kInt8) {
    for (size_t i = 0; i < columns; ++i) out[i] = in[i] ^ 0x80;
    return out;
  }
  for (size_t i = 0; i < divide_up(columns, 2); ++i) {
    out[2 * i] = in[i] & 15;
    out[2 * i + 1] = in[i] >> 4;
  }
  return out;
}

void RowJoiner::write_int4(const uint8_t* codes, const uint8_t* zero_points, std::byte* out) const {
  for (const int shift : {0, 4}) {
    for (size_t span = 0; span < span_groups_.size(); ++span) {
      const uint32_t group = span_groups_[span];
      const auto scale = std::bit_cast<uint32_t>(scales_[group] * static_cast<float>(1 << shift));
      const uint32_t zero_point = zero_points[group] >> shift & 15;
      if (type_ == kInt4G128) {
        store(out, scale | zero_point);
        for (size_t i = 0; i < 4; ++i)
          write_nibbles<32>(codes + 128 * span + 32 * i, out + 4 + 16 * i, shift);
        out += blocks::INT4_G128::kBytes;
      } else {
        store<uint16_t>(out + span % 2 * 2, scale >> 16);
        store<uint8_t>(out + 4 + span % 2, scale >> 8 | zero_point);
        write_nibbles<32>(codes + 32 * span, out + 6 + span % 2 * 16, shift);
        out += span % 2 * blocks::INT4_G32::kBytes;
      }
    }
    if (!twice_) return;
  }
}

const char* RowJoiner::join(const ScaledRow& row, std::byte* blocks) {
  if (const char* problem = check(row)) return problem;
  const uint8_t* codes = unpack(row);
  if (type_ == DType::kScaledFP8) {
    for (size_t first = 0; first < form_.columns; first += kFP8BlockElements, blocks += kFP8BlockBytes) {
      const size_t count = std::min(kFP8BlockElements, form_.columns - first);
      store(blocks, scales_[first / form_.group_columns]);
      std::memcpy(blocks + sizeof(float), codes + first, count);
      std::fill(blocks + sizeof(float) + count, blocks + kFP8BlockBytes, std::byte{0});
    }
    return nullptr;
  }
  if (!order_.empty()) {
    ordered_.resize(span_groups_.size() * span_);
    std::transform(order_.data(), order_.data() + ordered_.size(), ordered_.data(),
                   [=](uint32_t column) { return column == kNoColumn ? 0 : codes[column]; });
    codes = ordered_.data();
  }
  if (type_ == kInt4G128 || type_ == kInt4G32) {
    write_int4(codes, row.zero_points, blocks);
    return nullptr;
  }
  for (size_t span = 0; span < span_groups_.size(); ++span, codes += span_) {
    const uint32_t group = span_groups_[span];
    if (type_ == kMxFp4) {
      blocks[0] = row.scales[group];
      write_nibbles<32>(codes, blocks + 1);
      blocks += blocks::MXFP4::kBytes;
    } else if (type_ == kNvFp4) {
      blocks[span % 4] = row.scales[group];
      write_nibbles<16>(codes, blocks + 4 + span % 4 * 8);
      blocks += span % 4 == 3 ? blocks::NVFP4::kBytes : 0;
    } else {
      store(blocks, scales_[group]);
      blocks = std::transform(
          codes, codes + span_, blocks + sizeof(float),
          [zero = row.zero_points[group]](uint8_t code) { return static_cast<std::byte>(code - zero); });
    }
  }
  return nullptr;
}

const char* RowJoiner::widen(const ScaledRow& row, float factor, size_t first, std::span<float> out) {
  constexpr float kE2M1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  if (const char* problem = check(row)) return problem;
  const uint8_t* codes = unpack(row);
  for (size_t column = first; column < first + out.size(); ++column) {
    const size_t group = groups_.empty() ? column / form_.group_columns : groups_[column];
    const float value = form_.code == Code::kE4M3 ? e4m3_to_float(codes[column])
                        : form_.code == Code::kE2M1
                            ? kE2M1[codes[column]]
                            : static_cast<float>(codes[column] - row.zero_points[group]);
    out[column - first] = value * (scales_[group] * factor);
  }
  return nullptr;
}

void awq_to_gptq(std::span<uint32_t> lines, std::vector<uint32_t>& scratch) {
  scratch.assign(lines.begin(), lines.end());
  const size_t width = lines.size() / 8;
  for (size_t word = 0; word < width; ++word) {
    uint32_t square[8];
    for (size_t line = 0; line < 8; ++line) square[line] = scratch[line * width + word];
    // Transposes the nibbles, by swapping the corners of ever smaller squares.
    const auto swap_corners = [&](size_t step, uint32_t mask) {
      for (size_t line = 0; line < 8; ++line) {
        if ((line & step) != 0) continue;
        const uint32_t differing = (square[line] >> 4 * step ^ square[line + step]) & mask;
        square[line] ^= differing << 4 * step;
        square[line + step] ^= differing;
      }
    };
    swap_corners(4, 0x0000FFFF);
    swap_corners(2, 0x00FF00FF);
    swap_corners(1, 0x0F0F0F0F);
    for (size_t row = 0; row < 8; ++row) lines[8 * word + row] = square[awq_nibble(row)];
  }
}

}  // namespace zubda
