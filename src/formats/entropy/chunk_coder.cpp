#include "formats/entropy/chunk_coder.h"

#include <algorithm>

#include "base/bits.h"
#include "base/wide_vectors.h"
#include "formats/entropy/plane.h"

namespace zubda {
namespace {

struct Splitting {
  std::vector<int> plane_bits;
  /// Returns the exponent offset.
  uint8_t (*split)(const std::byte* values, size_t count, uint8_t* planes);
  void (*join)(const uint8_t* planes, size_t count, uint8_t offset, std::byte* values);
};

template <auto kSplit, auto kJoin>
Splitting splitting_by(std::vector<int> plane_bits) {
  return {std::move(plane_bits),
          [](auto... arguments) { return with_wide_vectors([=] { return kSplit(arguments...); }); },
          [](auto... arguments) { with_wide_vectors([=] { kJoin(arguments...); }); }};
}

/// Value is uint16_t for BF16, uint32_t for F32.
template <typename Value>
uint8_t split_wide_exponent(const std::byte* __restrict values, size_t count, uint8_t* __restrict planes) {
  int16_t largest = 0;
  for (size_t i = 0; i < count; ++i) {
    largest = std::max<int16_t>(largest,
                                load<Value>(values + i * sizeof(Value)) >> (8 * sizeof(Value) - 16) & 0x7FFF);
  }
  const uint8_t offset = std::max(0, (largest >> 7) - 127);
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (size_t i = 0; i < count; ++i) {
    const auto value = load<Value>(values + i * sizeof(Value));
    const uint16_t upper = (value >> (8 * sizeof(Value) - 16)) - (offset << 7);
    planes[i] = upper >> 6;
    planes[count + i] = (upper & 0x3F) | (upper >> 9 & 0x40);
    planes[2 * count + i] = upper >> 14 & 1;
    if constexpr (sizeof(Value) == 4) {
      planes[3 * count + i] = value >> 8;
      planes[4 * count + i] = value;
    }
  }
  return offset;
}

template <typename Value>
void join_wide_exponent(const uint8_t* __restrict planes, size_t count, uint8_t offset,
                        std::byte* __restrict values) {
  for (size_t i = 0; i < count; ++i) {
    const uint8_t noise = planes[count + i];
    const uint16_t upper =
        planes[i] << 6 | (noise & 0x3F) | (noise & 0x40) << 9 | (planes[2 * count + i] & 1) << 14;
    Value value = static_cast<uint16_t>(upper + (offset << 7));
    if constexpr (sizeof(Value) == 4)
      value = value << 16 | planes[3 * count + i] << 8 | planes[4 * count + i];
    store(values + i * sizeof(Value), value);
  }
}

uint8_t split_f16(const std::byte* __restrict values, size_t count, uint8_t* __restrict planes) {
  for (size_t i = 0; i < count; ++i) {
    const auto value = load<uint16_t>(values + 2 * i);
    planes[i] = value >> 7;
    planes[count + i] = (value & 0x7F) | (value >> 8 & 0x80);
  }
  return 0;
}

void join_f16(const uint8_t* __restrict planes, size_t count, uint8_t /*offset*/,
              std::byte* __restrict values) {
  for (size_t i = 0; i < count; ++i) {
    store<uint16_t>(values + 2 * i,
                    planes[i] << 7 | (planes[count + i] & 0x7F) | (planes[count + i] & 0x80) << 8);
  }
}

uint8_t split_fp8(const std::byte* values, size_t count, uint8_t* plane) {
  std::memcpy(plane, values, count);
  return 0;
}

void join_fp8(const uint8_t* plane, size_t count, uint8_t /*offset*/, std::byte* values) {
  std::memcpy(values, plane, count);
}

const Splitting* splitting_of(DType type) {
  static const auto bf16 =
      splitting_by<split_wide_exponent<uint16_t>, join_wide_exponent<uint16_t>>({8, 7, 1});
  static const auto f32 =
      splitting_by<split_wide_exponent<uint32_t>, join_wide_exponent<uint32_t>>({8, 7, 1, 8, 8});
  static const auto f16 = splitting_by<split_f16, join_f16>({8, 8});
  static const Splitting fp8 = {{8}, split_fp8, join_fp8};
  if (type == DType::kBF16) return &bf16;
  if (type == DType::kF32) return &f32;
  if (type == DType::kF16) return &f16;
  return dtype_name(type).starts_with("F8_") ? &fp8 : nullptr;
}

}  // namespace

std::span<const std::byte> ChunkCoder::encode(DType type, std::span<const std::byte> values) {
  const Splitting* splitting = splitting_of(type);
  if (splitting == nullptr || values.empty()) return values;
  const size_t count = values.size() / (dtype_bits(type) / 8);
  planes_.resize(std::max(planes_.size(), splitting->plane_bits.size() * count));
  coded_.assign(1, std::byte{splitting->split(values.data(), count, planes_.data())});
  for (size_t plane = 0; plane < splitting->plane_bits.size(); ++plane) {
    append_plane({&planes_[plane * count], count}, splitting->plane_bits[plane], scratch_, coded_);
  }
  return coded_.size() < values.size() ? coded_ : values;
}

bool ChunkCoder::decode(DType type, std::span<const std::byte> coded, std::span<std::byte> values) {
  const Splitting* splitting = splitting_of(type);
  if (splitting == nullptr || values.empty() || coded.empty()) return false;
  const auto offset = static_cast<uint8_t>(coded[0]);
  coded = coded.subspan(1);
  const size_t count = values.size() / (dtype_bits(type) / 8);
  planes_.resize(std::max(planes_.size(), splitting->plane_bits.size() * count));
  for (size_t plane = 0; plane < splitting->plane_bits.size(); ++plane) {
    if (!read_plane(coded, splitting->plane_bits[plane], {&planes_[plane * count], count})) return false;
  }
  splitting->join(planes_.data(), count, offset, values.data());
  return coded.empty();
}

}  // namespace zubda
