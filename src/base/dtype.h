#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace zubda {

/// The element types of the safetensors format, then those whose elements come in blocks with scales.
enum class DType : uint8_t {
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
  kU64,
  /// E4M3 with its scales, as formats/fp8.h describes it. No file has it.
  kScaledFP8 = 63,
  /// Block types follow, at this number plus the one that GGUF gives them. Stored in files: never renumber.
  kFirstBlockType = 64
};

struct BlockType {
  constexpr DType type() const {
    return static_cast<DType>(static_cast<int>(DType::kFirstBlockType) + number);
  }

  std::string_view name;
  int number;
  size_t elements;
  size_t bytes;
};

/// Each has an unpacker in formats/blocks. Numbers from 128 on are not GGUF's: they hold the integers of
/// quantized safetensors.
constexpr BlockType kBlockTypes[] = {
    {"Q4_0", 2, 32, 18},          {"Q4_1", 3, 32, 20},         {"Q5_0", 6, 32, 22},
    {"Q5_1", 7, 32, 24},          {"Q8_0", 8, 32, 34},         {"Q2_K", 10, 256, 84},
    {"Q3_K", 11, 256, 110},       {"Q4_K", 12, 256, 144},      {"Q5_K", 13, 256, 176},
    {"Q6_K", 14, 256, 210},       {"IQ2_XXS", 16, 256, 66},    {"IQ2_XS", 17, 256, 74},
    {"IQ3_XXS", 18, 256, 98},     {"IQ1_S", 19, 256, 50},      {"IQ4_NL", 20, 32, 18},
    {"IQ3_S", 21, 256, 110},      {"IQ2_S", 22, 256, 82},      {"IQ4_XS", 23, 256, 136},
    {"IQ1_M", 29, 256, 56},       {"TQ1_0", 34, 256, 54},      {"TQ2_0", 35, 256, 66},
    {"MXFP4", 39, 32, 17},        {"NVFP4", 40, 64, 36},       {"Q1_0", 41, 128, 18},
    {"Q2_0", 42, 64, 18},         {"INT4_G128", 128, 128, 68}, {"INT4_G32", 129, 64, 38},
    {"INT8_G128", 130, 128, 132}, {"INT8_G32", 131, 32, 36}};

/// Of kScaledFP8, whose rows are padded to whole blocks.
constexpr size_t kFP8BlockElements = 128;
constexpr size_t kFP8BlockBytes = sizeof(float) + kFP8BlockElements;

/// Its row in kBlockTypes, or their count if it has none.
constexpr size_t block_type_row(DType type) {
  size_t row = 0;
  while (row < std::size(kBlockTypes) && kBlockTypes[row].type() != type) ++row;
  return row;
}
constexpr bool is_block_type(DType type) { return type >= DType::kFirstBlockType; }

/// As its file format spells it: "BF16", "Q4_K".
std::string_view dtype_name(DType type);
/// Of the safetensors format.
std::optional<DType> dtype_from_name(std::string_view name);
/// Of one element. Not for block types.
size_t dtype_bits(DType type);
/// The elements that are stored together: 1, or a block's.
size_t dtype_block(DType type);
/// Of a whole number of blocks.
uint64_t dtype_bytes(DType type, uint64_t elements);

}  // namespace zubda
