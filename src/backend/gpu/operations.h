#pragma once

#include "backend/backend.h"
#include "backend/gpu/panel_source.h"
#include "backend/gpu/panels.h"
#include "backend/gpu/stream.h"

// The operations that take more than one launch.
namespace zubda::gpu {

/// How products and attention share one block of memory. With tensor cores, a slice's shape depends on its
/// matrix and the model alone, since cuBLASLt chooses its order of summation by the shape.
struct ScratchLayout {
  ScratchLayout(const Workload& workload, bool on_tensor_cores);

  bool tensor_cores;
  size_t slice_rows;  ///< The most that are decoded at once.
  // In bytes, and in this order. All but the first are only for more than kFewTokens.
  size_t inputs;
  size_t slice = 0;
  size_t sums = 0;
  size_t workspace = 0;
  size_t total;
};

/// Up to here, reading a matrix once for every kFewTokens moves fewer bytes than decoding it into scratch.
constexpr size_t kMostFusedTokens = 3 * kFewTokens;

struct Workshop {
  Stream& stream;
  ScratchLayout layout;
  Address scratch;
};

constexpr size_t prepared_floats(size_t columns) { return tiles_in(columns) * kPreparedTile; }
/// Whether the matrix-vector kernels can read their input where it lies, if that is aligned.
inline bool takes_raw_input(const Matrix& matrix) {
  return matrix.takes(InputForm::kFloat) && matrix.columns % kTile == 0;
}

/// All but its panels and its input.
Product describe(const Projection& projection, size_t first_panel, size_t panels, size_t tokens);

/// For launches over tables that are on the device already.
struct ProductShapes {
  void include(const Input& input);
  void include(const Product& product);
  void launch_inputs(Stream& stream, Address inputs, size_t count, uint form) const;
  void launch_products(Stream& stream, Address products, size_t count) const;

  uint input_tokens = 0;
  uint input_columns = 0;
  uint tokens = 0;
  uint rows[2] = {};  ///< By whether they are quantized.
};

size_t attention_scratch_bytes(const Workload& workload);

/// A layer's pinned experts, described on the device so that it can run those that it chooses.
class ExpertTable {
 public:
  static constexpr size_t kExpertBytes = 2 * sizeof(ExpertHalf);
  static size_t scratch_bytes(const Workload& workload);

  ExpertTable(Stream& stream, DeviceArena& arena, std::span<const Mlp> experts, Activation activation);
  /// Leaves each choice's result in its row of `mixture.results`.
  void run(const Workshop& workshop, const Mixture& mixture) const;

 private:
  std::unique_ptr<DeviceArena::Block> halves_;
  ProductShapes shapes_[2];
};

}  // namespace zubda::gpu
