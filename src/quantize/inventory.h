#pragma once

#include "quantize/layered_model.h"

namespace zubda {

/// How a format may change the inputs of some matrices before it rounds their weights.
struct InputBasis {
  /// `rows` with its columns in that order.
  Dense in_order(const View& rows) const;

  bool is_rotated = true;
  bool is_scaled = true;
  /// Columns come in heads of this width, of which each `sharing` must have the same scales.
  size_t head_width = 1;
  size_t sharing = 1;
  std::vector<uint32_t> order = {};  ///< By column, the one that it takes; or empty.
};

/// Matrices that take the same input, and so share its statistics.
struct InputSite {
  enum class Kind { kPlain, kExpertInput, kExpertInner, kHead, kLookup };

  Kind kind;
  size_t layer;  ///< One past the last layer for the head, and for tables that are only looked up.
  size_t columns;
  std::vector<size_t> matrices;
  InputBasis basis = {};
};

struct MatrixFacts {
  /// Rows in the type of `exact_layout`, which is F32 for a source of 8 bits.
  const std::byte* read_exact(MatrixReader& reader, size_t first, size_t count) const;

  LoadedMatrix source;
  RunLayout exact_layout;
  std::optional<size_t> site = {};  ///< None for a router or a table on disk, which are always kept exact.
  /// Whether it is exact or quantized together with the matrix before it: an up projection and its gate.
  bool follows = false;
  /// A guess at how much its rounding matters, for when there are no statistics.
  double usual_weight = 1;
  uint64_t exact_bytes = 0;
  bool is_coded = false;  ///< In 8 bits with scales.
  size_t first_checksum = 0;
};

/// What a model holds that can be quantized.
struct Inventory {
  /// Reads only the vectors. Each matrix is still to be checked.
  explicit Inventory(const LayeredModel& model);

  /// Reads a matrix, for its exact_bytes and its checksums. Refuses NaN and infinities.
  void check(size_t matrix, ThreadPool& pool);
  void check_all(ThreadPool& pool);
  /// Changes with any weight.
  std::string fingerprint() const;

  /// The matrix's weights, [rows][columns].
  Dense read(size_t matrix, ThreadPool& pool) const;

  std::vector<MatrixFacts> matrices;  ///< By Matrix::number, and then the tables that stay on disk.
  std::vector<InputSite> sites;
  uint64_t weight_count = 0;  ///< Without those tables.
  uint64_t stored_weight_count = 0;
  bool is_of_8_bits = false;
  std::vector<uint64_t> checksums;  ///< Of each vector, and then of each exact run.
};

}  // namespace zubda
