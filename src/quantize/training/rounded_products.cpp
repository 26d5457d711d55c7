#include <algorithm>

#include "base/interrupt.h"
#include "base/virtual_memory.h"
#include "formats/quant/rotation.h"
#include "quantize/training/algebra.h"

// Each column is rounded as a token's activations are: 64 rows are rotated and share a scale. The same codes
// serve as both factors, so the sums stay positive semidefinite.

namespace zubda {
namespace {

using cpu::kBlockGroups;
using quant::kGroupColumns;
constexpr size_t kStripRows = 128;
constexpr size_t kStripPanels = 8;

const cpu::IntegerFormatKernels& q8_kernels(const cpu::KernelTable& kernels) {
  return kernels.integer.formats[quantized_row(FormatId::kQ8)];
}

/// Rounds up to 32 columns of up to 64 rows. `inputs` is [32][kBlockGroups].
void round_group(const cpu::KernelTable& kernels, const View& x, std::span<const float> factors,
                 cpu::InputGroup* inputs, cpu::DecodedGroup& weights) {
  float columns[kPanelRows][kGroupColumns] = {};
  float scales[kGroupColumns] = {};
  copy(x.transposed(), {columns[0], x.columns, x.rows, kGroupColumns});
  std::ranges::copy(factors, scales);
  std::byte panel[quant::panel_bytes(8, kGroupColumns)] = {};
  std::byte* quads = panel + quant::kPanelHeaderBytes + kPanelRows;
  for (size_t column = 0; column < kPanelRows; ++column) {
    cpu::InputGroup& input = inputs[column * kBlockGroups];
    kernels.integer.round_input(columns[column], scales, input);
    for (size_t quad = 0; quad < quant::kQuads; ++quad)
      std::memcpy(quads + quad * quant::kQuadBytes + 4 * column, input.values + 4 * quad, 4);
  }
  q8_kernels(kernels).decode(panel, 0, 1, &weights);
  for (size_t column = 0; column < kPanelRows; ++column)
    weights.scales[column] = inputs[column * kBlockGroups].scale * quant::kWeightRotationScale;
}

/// `inputs` are those of the rows of `sums`, and `weights` those of its columns.
void add_strip(const cpu::KernelTable& kernels, const cpu::InputGroup* inputs,
               const cpu::DecodedGroup* weights, size_t groups, const View& sums) {
  static thread_local VirtualMemory scratch;
  float* found = scratch.at_least<float>(kStripPanels * kStripRows * kPanelRows);  // [panels][rows][32]
  for (size_t column = 0; column < sums.columns; column += kPanelRows, weights += kBlockGroups) {
    q8_kernels(kernels).multiply_block(weights, groups, inputs, sums.rows, false, found + column * sums.rows,
                                       reinterpret_cast<const std::byte*>(weights + kBlockGroups),
                                       groups * sizeof *weights);
  }
  for (size_t row = 0; row < sums.rows; ++row) {
    for (size_t column = 0; column < sums.columns; column += kPanelRows) {
      const float* __restrict from = found + column * sums.rows + row * kPanelRows;
      float* __restrict to = &sums.at(row, column);
      for (size_t i = 0; i < kPanelRows; ++i) to[i] += from[i];
    }
  }
}

}  // namespace

void Algebra::add_rounded_products(const View& x, std::span<const float> factors, const View& sums) const {
  const size_t panels = divide_up(x.columns, kPanelRows);
  // One more panel of each, for the kernels to prefetch.
  std::vector<cpu::InputGroup> inputs((panels + 1) * kPanelRows * kBlockGroups);
  std::vector<cpu::DecodedGroup> weights((panels + 1) * kBlockGroups);
  for (size_t first = 0; first < x.rows; first += kBlockGroups * kGroupColumns) {
    throw_if_interrupted();
    const size_t groups = std::min(kBlockGroups, quant::groups_in(x.rows - first));
    pool.run(groups * panels, [&](size_t task, size_t /*thread*/) {
      const size_t group = task / panels;
      const size_t row = first + group * kGroupColumns;
      const size_t column = task % panels * kPanelRows;
      const View part = x.part(row, column, std::min(kGroupColumns, x.rows - row),
                               std::min(kPanelRows, x.columns - column));
      round_group(kernels, part, factors.subspan(row, part.rows), &inputs[column * kBlockGroups + group],
                  weights[task % panels * kBlockGroups + group]);
    });
    const size_t strips = divide_up(x.columns, kStripRows);
    pool.run_in_order(strips, [&](size_t task, size_t /*thread*/) {
      const size_t row = (strips - 1 - task) * kStripRows;  // The longest first.
      const size_t rows = std::min(kStripRows, x.columns - row);
      for (size_t column = 0; column < row + rows; column += kStripPanels * kPanelRows) {
        add_strip(kernels, &inputs[row * kBlockGroups], &weights[column / kPanelRows * kBlockGroups], groups,
                  sums.part(row, column, rows, std::min(kStripPanels * kPanelRows, row + rows - column)));
      }
    });
  }
}

}  // namespace zubda
