#pragma once

#include <unordered_set>

#include "formats/scaled_rows.h"
#include "models/loading/quantization_config.h"
#include "store/packed/model_tensors.h"

namespace zubda {

/// The tensors that make up a matrix of a quantized checkpoint, or a stack of such matrices. Their types and
/// shapes have been checked.
struct ScaledTensor {
  enum class Packing {
    /// Codes [rows][columns] and scales [tile rows][groups]. Zero points are I8 beside the scales, or words
    /// that each hold several rows, [rows][groups].
    kByRow,
    /// Words that each hold several columns, [columns][rows]. Scales and zero points are [groups][rows].
    kGptq,
    /// The same, but words hold 8 rows, in the order 0, 2, 4, 6, 1, 3, 5, 7.
    kAwq,
  };

  /// The tensor that holds the codes of the weight `name`, if that is quantized.
  static std::optional<ModelTensor> codes_of(const ModelTensors& tensors, const std::string& name);
  /// Null unless the weight is quantized. `shape` is [rows, columns], after the count of a stack. The names
  /// of its tensors go into `used`.
  static std::shared_ptr<const ScaledTensor> find(const ModelTensors& tensors,
                                                  const QuantizationConfig& config, const std::string& name,
                                                  const std::vector<uint64_t>& shape, OriginalReader& reader,
                                                  std::unordered_set<std::string_view>& used);

  /// Of one row, with Packing::kByRow.
  size_t code_bytes() const { return codes.info->bytes / count / rows; }
  /// Reads the activation order, if there is one. Refuses one that has changed since it was found.
  RowJoiner joiner(OriginalReader& reader) const;
  /// NVFP4's scale of one whole matrix of the stack; otherwise 1.
  float factor(OriginalReader& reader, size_t index) const;
  [[noreturn]] void refuse_values(std::string_view problem) const;

  Packing packing = Packing::kByRow;
  ScaledForm form = {};
  size_t count = 1;
  size_t rows = 0;
  size_t tile_rows = 1;  ///< Rows that share their scales.
  int zero_point_offset = 0;
  ModelTensor codes = {};
  ModelTensor scales = {};
  std::optional<ModelTensor> zero_points;
  std::optional<ModelTensor> groups;  ///< g_idx, unless the groups follow each other.
  std::optional<ModelTensor> global_scale;

  // What its joiner makes of it.
  DType type = DType::kF32;
  size_t stored_columns = 0;
  uint64_t order_checksum = 0;  ///< 0 if the columns are stored as they come.
};

}  // namespace zubda
