#include <algorithm>

#include "backend/cpu/panel_products.h"
#include "backend/cpu/projection.h"
#include "formats/blocks/codec.h"
#include "formats/quant/codec.h"

namespace zubda::cpu {
namespace {

void look_up(const Workers& workers, const Matrix& table, size_t row, float* block, float* out) {
  const PanelLoan loan(table, row / kPanelRows);
  if (!table.input_order.empty()) {
    std::vector<float> stored(table.layout.columns);
    blocks::decode_row(table.layout.type, {loan.panel().data, kPanelRows, row % kPanelRows}, stored);
    std::fill_n(out, table.columns, 0.0F);
    for (size_t i = 0; i < stored.size(); ++i) {
      if (const uint32_t column = input_order_of(table)[i]; column != kNoColumn) out[column] += stored[i];
    }
    return;
  }
  if (table.takes(InputForm::kInt8))
    return blocks::decode_row(table.layout.type, {loan.panel().data, kPanelRows, row % kPanelRows},
                              {out, table.columns});
  if (table.takes(InputForm::kRotatedInt8)) {
    quant::decode_row(quant::Codebook::of(loan.panel().format), loan.panel().data, row % kPanelRows,
                      {out, table.columns});
    for (size_t i = 0; !table.input_scales.empty() && i < table.columns; ++i)
      out[i] *= floats(table.input_scales)[i];
    return;
  }
  const std::byte* resume = nullptr;
  for (size_t column = 0; column < table.columns; column += kBlockColumns) {
    const size_t count = std::min(kBlockColumns, table.columns - column);
    resume = kernels_for(workers, loan.panel()).decode(loan.panel().data, resume, count, block);
    for (size_t i = 0; i < count; ++i) out[column + i] = block[i * kPanelRows + row % kPanelRows];
  }
}

}  // namespace

void embed(Workers& workers, const Matrix& table, std::span<const int32_t> ids, float scale, Rows out) {
  const std::vector<size_t> order = prefetch_rows(table, ids);
  scale *= table.scale;
  workers.pool.run_in_order(ids.size(), [&](size_t task, size_t thread) {
    float* to = row_of(out, order[task]);
    look_up(workers, table, ids[order[task]], workers.own_scratch[thread].at_least<float>(kBlockFloats), to);
    for (size_t i = 0; scale != 1 && i < table.columns; ++i) to[i] *= scale;
  });
}

}  // namespace zubda::cpu
