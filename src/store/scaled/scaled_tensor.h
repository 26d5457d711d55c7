#pragma once

#include <unordered_set>

#include "formats/scaled_rows.h"
#include "store/packed/model_tensors.h"
#include "store/scaled/quantization_config.h"

namespace zubda {

/// The tensors that make up a matrix of a quantized checkpoint, or a stack of such matrices. Their types and
/// shapes have been checked.
struct ScaledTensor {
  /// The tensor that holds the codes of the weight `name`, if that is quantized.
  static std::optional<ModelTensor> codes_of(const ModelTensors& tensors, const std::string& name);
  /// Null unless the weight is quantized. `shape` is [rows, columns], after the count of a stack. The names
  /// of its tensors go into `used`.
  static std::shared_ptr<const ScaledTensor> find(const ModelTensors& tensors,
                                                  const QuantizationConfig& config, const std::string& name,
                                                  const std::vector<uint64_t>& shape, OriginalReader& reader,
                                                  std::unordered_set<std::string_view>& used);

  /// Of one row, if the codes lie by row or fill their words.
  size_t code_bytes() const { return codes.info->bytes / count / rows; }
  /// How its codes lie in the panels that its joiner makes.
  JoinedCodes joined() const;
  /// A packed file's runs, if they were joined under the settings that the config has now.
  std::optional<RunLayout> stored_runs() const {
    return codes.is_joined() ? codes.stored_runs(count, rows, stored_columns, joined()) : std::nullopt;
  }
  /// Reads the activation order, if there is one. Refuses one that has changed since it was found.
  RowJoiner joiner(OriginalReader& reader) const;
  /// NVFP4's scale of one whole matrix of the stack; otherwise 1.
  float factor(OriginalReader& reader, size_t index) const;
  [[noreturn]] void refuse_values(std::string_view problem) const;

  CodePacking packing = CodePacking::kByRow;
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
