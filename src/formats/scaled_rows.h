#pragma once

#include <vector>

#include "formats/joined_codes.h"

/// Quantized safetensors keep codes, scales and zero points in separate tensors. This joins them into the
/// blocks of a type that has kernels, and rounds nothing.
namespace zubda {

/// Codes of 4 bits lie two to a byte, the first in the low bits.
enum class Code { kUint4, kUint8, kInt8, kE2M1, kE4M3 };

constexpr size_t code_bits(Code code) { return code == Code::kUint4 || code == Code::kE2M1 ? 4 : 8; }

/// weight = scale * (code - zero point), with a scale and a zero point for each group of a row's columns.
struct ScaledForm {
  size_t groups() const { return (columns + group_columns - 1) / group_columns; }

  Code code;
  DType scale_type;  ///< BF16, F16, F32, F8_E4M3 or F8_E8M0.
  size_t columns;
  size_t group_columns;
  /// Whether every zero point is the middle code, 8 or 128.
  bool symmetric;
};

struct ScaledRow {
  const std::byte* codes;
  const std::byte* scales;
  const uint8_t* zero_points;  ///< As unsigned codes.
};

/// Chooses the type that holds a form in the fewest bytes, and writes its rows.
///
/// A span of a block has one scale, so the stored columns are each group's in turn, padded to whole spans. No
/// kernel has zero points for 8-bit codes, so those are stored twice, as low nibbles and then as high ones.
class RowJoiner {
 public:
  /// `groups` has each column's group, or is empty if they follow each other.
  RowJoiner(const ScaledForm& form, std::vector<uint32_t> groups);

  /// F32 if no type holds the form; its rows must then be widened.
  DType type() const { return type_; }
  size_t stored_columns() const { return stored_columns_; }
  /// For each stored column, the matrix's column or kNoColumn. Empty if they are the same.
  const std::vector<uint32_t>& order() const { return order_; }

  // These return what is wrong with the row, or null.
  const char* join(const ScaledRow& row, std::byte* blocks);
  /// The matrix's own columns from `first` on, each times `factor`.
  const char* widen(const ScaledRow& row, float factor, size_t first, std::span<float> out);

 private:
  void arrange_columns(const std::vector<size_t>& sizes);
  const char* check(const ScaledRow& row);
  const uint8_t* unpack(const ScaledRow& row);
  void write_int4(const uint8_t* codes, const uint8_t* zero_points, std::byte* out) const;

  ScaledForm form_;
  std::vector<uint32_t> groups_;
  DType type_ = DType::kF32;
  size_t span_ = 0;
  size_t stored_columns_;
  bool twice_ = false;
  std::vector<uint32_t> order_;
  std::vector<uint32_t> span_groups_;
  // Of the row in hand.
  std::vector<float> scales_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> ordered_;
};

/// Turns 8 lines of AWQ's words into one of GPTQ's, in place. An AWQ word has 8 rows of one column, and a
/// GPTQ word 8 columns of one row.
void awq_to_gptq(std::span<uint32_t> lines, std::vector<uint32_t>& scratch);

}  // namespace zubda
