#pragma once

#include "store/scaled/scaled_tensor.h"

namespace zubda {

/// A matrix, [rows][columns], as it lies in a checkpoint: a tensor, or part of one.
struct MatrixView {
  /// Some of its rows.
  MatrixView slice(size_t first, size_t count) const;
  MatrixView transpose() const;
  /// Whether its rows lie whole, one after another.
  bool is_contiguous() const { return column_step == 1 && row_step == columns; }
  /// From its first element to its last.
  size_t spanned_elements() const { return (rows - 1) * row_step + (columns - 1) * column_step + 1; }
  /// The type that its rows are read in. Blocks cannot be cut across, so those are then widened.
  DType gathered_type() const {
    return scaled || (is_block_type(tensor.info->dtype) && !is_contiguous()) ? DType::kF32
                                                                             : tensor.info->dtype;
  }
  /// Whether the two, loaded as they are, take their input in one form.
  bool shares_input_with(const MatrixView& other) const;
  /// For messages and as a key: the tensor's name, and which part if it is not the whole.
  std::string name() const;

  std::string tensor_name;
  bool whole;
  ModelTensor tensor;  ///< Null in a quantized model, which holds each matrix under its own name().
  size_t first_element;
  size_t rows;
  size_t columns;
  /// Elements from one row to the next, and from one column to the next.
  size_t row_step;
  size_t column_step;
  /// In a quantized checkpoint. `tensor` then holds the codes, and elements are those of the matrix.
  std::shared_ptr<const ScaledTensor> scaled = nullptr;
};

/// Reads matrices row-major, in their stored type. Each thread needs its own.
class MatrixReader {
 public:
  /// Rows from `first` on have already been read, to `bytes`. Until the next call, reads take them from
  /// there.
  void supply(size_t first, std::span<const std::byte> bytes) {
    first_supplied_ = first;
    supplied_ = bytes;
  }
  /// The most that reading a panel at a time takes.
  static size_t scratch_bytes(const MatrixView& view);
  /// Valid until the next call. Refuses NaN and infinities.
  float* read_floats(const MatrixView& view, size_t first, size_t count);
  /// Valid until the next call.
  const std::byte* read_rows(const MatrixView& view, size_t first, size_t count);
  /// For other reading, which ends what this has given.
  OriginalReader& original() {
    whole_ = {};
    return reader_;
  }

 private:
  OriginalReader reader_;
  size_t first_supplied_ = 0;
  std::span<const std::byte> supplied_;
  /// A matrix that is not contiguous is read whole, and kept for its other rows.
  std::span<const std::byte> whole_;
  std::pair<const TensorInfo*, size_t> whole_key_;
  std::vector<float> whole_floats_;
  std::vector<std::byte> rows_;
  std::vector<float> floats_;
};

}  // namespace zubda
