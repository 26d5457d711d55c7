#include "base/dtype.h"

#include <algorithm>
#include <iterator>

#include "base/bits.h"
#include "base/error.h"

namespace zubda {
namespace {

struct Description {
  DType type;
  std::string_view name;
  size_t bits;
};

constexpr Description kTypes[] = {
    {DType::kBool, "BOOL", 8},
    {DType::kF4, "F4", 4},
    {DType::kF6E2M3, "F6_E2M3", 6},
    {DType::kF6E3M2, "F6_E3M2", 6},
    {DType::kU8, "U8", 8},
    {DType::kI8, "I8", 8},
    {DType::kF8E5M2, "F8_E5M2", 8},
    {DType::kF8E4M3, "F8_E4M3", 8},
    {DType::kF8E8M0, "F8_E8M0", 8},
    {DType::kF8E4M3Fnuz, "F8_E4M3FNUZ", 8},
    {DType::kF8E5M2Fnuz, "F8_E5M2FNUZ", 8},
    {DType::kI16, "I16", 16},
    {DType::kU16, "U16", 16},
    {DType::kF16, "F16", 16},
    {DType::kBF16, "BF16", 16},
    {DType::kI32, "I32", 32},
    {DType::kU32, "U32", 32},
    {DType::kF32, "F32", 32},
    {DType::kC64, "C64", 64},
    {DType::kF64, "F64", 64},
    {DType::kI64, "I64", 64},
    {DType::kU64, "U64", 64},
};

const Description& describe(DType type) {
  const auto* found = std::ranges::find(kTypes, type, &Description::type);
  if (found == std::end(kTypes))
    fail("{} weights cannot be used here; give the original model", dtype_name(type));
  return *found;
}

}  // namespace

std::string_view dtype_name(DType type) {
  if (type == DType::kScaledFP8) return "FP8";
  return is_block_type(type) ? kBlockTypes[block_type_row(type)].name : describe(type).name;
}

size_t dtype_bits(DType type) { return describe(type).bits; }

size_t dtype_block(DType type) {
  return is_block_type(type) ? kBlockTypes[block_type_row(type)].elements : 1;
}

uint64_t dtype_bytes(DType type, uint64_t elements) {
  if (type == DType::kScaledFP8) return divide_up(elements, kFP8BlockElements) * kFP8BlockBytes;
  if (!is_block_type(type)) return elements * dtype_bits(type) / 8;
  const BlockType& block = kBlockTypes[block_type_row(type)];
  return elements / block.elements * block.bytes;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &Description::name);
  return found == std::end(kTypes) ? std::nullopt : std::optional(found->type);
}

}  // namespace zubda
