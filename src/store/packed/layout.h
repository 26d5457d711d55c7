#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "formats/joined_codes.h"
#include "store/safetensors.h"

// How a packed file cuts the original files into chunks. docs/file-format.md is the specification.

namespace zubda {

enum class PackedForm {
  kPanels,     ///< Matrices as runs of panels, ready for the kernels.
  kArchive,    ///< Entropy-coded.
  kQuantized,  ///< A model's matrices as runs, some of them quantized. It has no original files to give back.
};

/// Bytes that are not in runs are cut into chunks of this length.
constexpr uint64_t kChunkBytes = 1 << 20;
/// Runs start and end at multiples of this in the file, for direct I/O.
constexpr uint64_t kRunAlignment = 4096;

/// A tensor is `blocks` equal parts, such as experts. Each begins with a matrix stored as runs, if `rows` is
/// not 0, and the rest of it is chunks. Stored in files as ten u64, or in version 1 as the first four.
struct TensorLayout {
  static TensorLayout choose(const TensorInfo& tensor, PackedForm form);
  /// Completes a layout for a tensor of codes. Nothing if the tensor is better kept as it is.
  static std::optional<TensorLayout> choose_joined(const TensorInfo& tensor, TensorLayout layout);

  /// Whether a layout from a file can describe this tensor.
  bool suits(const TensorInfo& tensor, PackedForm form) const;
  RunLayout runs(DType type) const {
    return {joined ? static_cast<DType>(joined.type) : type, rows, columns, panels_per_run};
  }
  /// What one of the matrix's rows takes in the original tensor.
  uint64_t row_bytes(const TensorInfo& tensor) const {
    return joined ? tensor.bytes / blocks / rows : dtype_bytes(tensor.dtype, columns);
  }

  uint64_t blocks = 1;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t panels_per_run = 0;
  JoinedCodes joined = {};
};

/// A stretch of an original file that is stored, checked and decoded as a whole.
struct Chunk {
  static constexpr uint32_t kNone = UINT32_MAX;
  /// In place of a run's number: the order of a joined tensor's columns, which has no original bytes.
  static constexpr uint32_t kOrder = UINT32_MAX - 1;

  bool is_run() const { return run < kOrder; }

  uint32_t file;
  uint32_t tensor;  ///< Within the file; kNone for its header and padding, or if it has no tensors.
  uint32_t run;     ///< Within the block, or kNone.
  uint32_t bytes;
  uint64_t offset;  ///< In the original file.
};

/// Calls `visit` for each chunk of a file, in order. `leading_bytes` is its header, or all of it if it has no
/// tensors.
void for_each_chunk(uint32_t file, uint64_t leading_bytes, uint64_t file_bytes,
                    std::span<const TensorInfo> tensors, std::span<const TensorLayout> layouts,
                    FunctionRef<void(const Chunk&)> visit);

}  // namespace zubda
