#include "store/packed/layout.h"

namespace zubda {
namespace {

/// In anything smaller, a run's alignment costs more than packing gains.
constexpr uint64_t kSmallestMatrixBytes = 16 << 10;
/// The width at which tensors of other shapes are packed.
constexpr uint64_t kFlatColumns = 1024;

bool panel_fits_a_run(DType type, uint64_t columns) {
  return columns <= kMaxMatrixColumns && columns % dtype_block(type) == 0 &&
         RunLayout(type, 1, columns, 1).max_panel_bytes() + kCacheLineBytes <= kMaxRunBytes;
}

/// Whether panels hold a matrix with little padding.
bool is_panel_shaped(DType type, uint64_t rows, uint64_t columns) {
  return (rows % kPanelRows == 0 || rows >= 8 * kPanelRows) && columns >= kPanelRows &&
         panel_fits_a_run(type, columns);
}

}  // namespace

TensorLayout TensorLayout::choose(const TensorInfo& tensor, PackedForm form) {
  const DType type = tensor.dtype;
  if (form == PackedForm::kArchive || plain_format(type) == nullptr || tensor.bytes < kSmallestMatrixBytes)
    return {};
  const std::vector<uint64_t>& shape = tensor.shape;
  const bool stacked = shape.size() == 3 && tensor.bytes / shape[0] >= kSmallestMatrixBytes;
  // Experts too small for runs of their own must not share one.
  if (shape.size() == 3 && !stacked && tensor.bytes <= kChunkBytes) return {};

  TensorLayout layout;
  layout.blocks = stacked ? shape[0] : 1;
  const uint64_t elements = tensor.elements() / layout.blocks;
  layout.rows = shape[stacked ? 1 : 0];
  layout.columns = elements / layout.rows;
  const bool used_by_kernels = shape.size() == 2 || stacked;
  const bool shrinks = lossless_format(type) != plain_format(type);
  if (!is_panel_shaped(type, layout.rows, layout.columns) || !(used_by_kernels || shrinks)) {
    layout.columns = shrinks && elements >= kPanelRows * kFlatColumns ? kFlatColumns : 0;
    layout.rows = layout.columns == 0 ? 0 : elements / kFlatColumns / kPanelRows * kPanelRows;
  }
  if (layout.rows != 0) layout.panels_per_run = RunLayout(type, layout.rows, layout.columns).panels_per_run;
  return layout;
}

std::optional<TensorLayout> TensorLayout::choose_joined(const TensorInfo& tensor, TensorLayout layout) {
  const auto type = static_cast<DType>(layout.joined.type);
  const uint64_t bytes = tensor.bytes / layout.blocks;
  if (bytes < kSmallestMatrixBytes || !is_panel_shaped(type, layout.rows, layout.columns))
    return std::nullopt;
  const RunLayout runs(type, layout.rows, layout.columns);
  layout.panels_per_run = runs.panels_per_run;
  const bool mostly_codes = 3 * runs.row_bytes() * layout.rows <= 4 * bytes;
  return mostly_codes && layout.suits(tensor, PackedForm::kPanels) ? std::optional(layout) : std::nullopt;
}

bool TensorLayout::suits(const TensorInfo& tensor, PackedForm form) const {
  if (blocks == 0 ||
      (blocks > 1 && (tensor.bytes == 0 || tensor.elements() % blocks != 0 || tensor.bytes % blocks != 0)))
    return false;
  if (rows == 0) return columns == 0 && panels_per_run == 0 && !joined;
  const bool quantized = form == PackedForm::kQuantized && tensor.dtype == kQuantizedType;
  const bool is_plain = plain_format(tensor.dtype) != nullptr;
  const bool holds_it =
      joined ? form == PackedForm::kPanels && !is_plain && tensor.bytes / blocks % rows == 0 &&
                   joined.suits(rows, row_bytes(tensor), columns)
             : (quantized || is_plain) && columns != 0 && rows <= tensor.elements() / blocks / columns;
  return holds_it && panel_fits_a_run(runs(tensor.dtype).type, columns) && panels_per_run != 0 &&
         panels_per_run <= kMaxRunBytes / runs(tensor.dtype).max_panel_bytes();
}

void for_each_chunk(uint32_t file, uint64_t leading_bytes, uint64_t file_bytes,
                    std::span<const TensorInfo> tensors, std::span<const TensorLayout> layouts,
                    FunctionRef<void(const Chunk&)> visit) {
  uint64_t offset = 0;
  const auto add = [&](uint32_t tensor, uint32_t run, uint64_t bytes) {
    visit({file, tensor, run, static_cast<uint32_t>(bytes), offset});
    offset += bytes;
  };
  const auto add_until = [&](uint32_t tensor, uint64_t end) {
    while (offset < end) add(tensor, Chunk::kNone, std::min(kChunkBytes, end - offset));
  };
  add_until(Chunk::kNone, leading_bytes);
  for (uint32_t index = 0; index < tensors.size(); ++index) {
    const TensorInfo& tensor = tensors[index];
    const TensorLayout& layout = layouts[index];
    add_until(Chunk::kNone, tensor.offset);
    if (layout.joined && layout.joined.ordered != 0) add(index, Chunk::kOrder, 0);
    for (uint64_t block = 0; block < layout.blocks; ++block) {
      const uint64_t end = offset + tensor.bytes / layout.blocks;
      const uint64_t run_rows = layout.panels_per_run * kPanelRows;
      for (uint64_t row = 0; row < layout.rows; row += run_rows)
        add(index, row / run_rows, std::min(run_rows, layout.rows - row) * layout.row_bytes(tensor));
      add_until(index, end);
    }
  }
  add_until(Chunk::kNone, file_bytes);
}

}  // namespace zubda
