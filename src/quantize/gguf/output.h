#pragma once

#include "quantize/calibration.h"
#include "quantize/gguf/block_rounding.h"
#include "quantize/gguf/folding.h"

namespace zubda::gguf {

/// A type for each tensor.
struct TypeChoice {
  std::map<size_t, const RoundedType*> rounded;  ///< By Placement::tensor. The others keep their type.
  uint64_t bytes = 0;                            ///< Of the whole file.
  double expected_divergence = 0;
};

/// A model as a GGUF file.
class Output {
 public:
  /// Refuses what GGUF cannot hold. It gives the inventory's sites their bases, so it comes before
  /// calibration. `name` and `licence` are for the metadata, and may be empty.
  Output(const ModelSource& source, const LayeredModel& model, Inventory& inventory, const std::string& name,
         const std::string& licence);

  /// Names the tensors that must stay as they are, because their rows do not divide into blocks.
  void note_odd_rows() const;
  /// The least expected divergence within `bytes`; or the smallest file, if even that is larger.
  TypeChoice choose(std::span<const Sensitivity> sensitivities, uint64_t bytes) const;
  std::map<std::string, uint64_t> weights_by_type(const TypeChoice& choice) const;
  /// Returns the file's length. `statistics` may be null.
  uint64_t write(const TypeChoice& choice, const Algebra& algebra, const Statistics* statistics,
                 const File& file) const;

 private:
  std::vector<TensorInfo> tensors_of(const TypeChoice& choice) const;
  void copy_matrix(size_t matrix, std::span<const float> input_scales, std::span<const float> gains,
                   std::span<const TensorInfo> tensors, ThreadPool& pool, const File& file) const;

  const Inventory& inventory_;
  Metadata metadata_;
  Layout layout_;
  Folding folding_;
  std::vector<size_t> leaders_;  ///< By tensor: the one whose type it has.
  uint64_t header_bytes_ = 0;
  size_t source_file_type_ = 0;  ///< For blocks that are copied.
};

void refuse_replacing_source(const ModelSource& source, const Path& output);

/// Writes a language model with its weights as they are, and returns the file's length.
uint64_t export_model(const ModelSource& source, const std::string& name, const std::string& licence,
                      const File& file);

}  // namespace zubda::gguf
