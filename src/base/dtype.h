#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace zubda {

/// The element types of the safetensors format.
enum class DType {
  kBool,
  kF4,
  kF6E2M3,
  kF6E3M2,
  kU8,
  kI8,
  kF8E5M2,
  kF8E4M3,
  kF8E8M0,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kI16,
  kU16,
  kF16,
  kBF16,
  kI32,
  kU32,
  kF32,
  kC64,
  kF64,
  kI64,
  kU64
};

/// As safetensors spells it: "BF16".
std::string_view dtype_name(DType type);
std::optional<DType> dtype_from_name(std::string_view name);
size_t dtype_bits(DType type);

}  // namespace zubda
