#include "quantize/rounded_matrix.h"

#include <cmath>

#include "base/float16.h"
#include "base/interrupt.h"
#include "formats/quant/codec.h"
#include "formats/quant/rotation.h"

namespace zubda {

using quant::kGroupColumns;

size_t RoundedMatrix::pack_run(size_t run, std::byte* out) const {
  const auto write_panel = [&](size_t panel, std::byte* to) {
    const quant::Codebook& book = *books[panel];
    std::memcpy(to, &row_scales[panel * kPanelRows], quant::kPanelHeaderBytes);
    for (size_t group = 0; group < groups_per_panel; ++group) {
      quant::pack_group(book, groups[panel * groups_per_panel + group],
                        to + quant::kPanelHeaderBytes + group * quant::group_bytes(book.bits));
    }
    return std::pair(book.id, quant::panel_bytes(book.bits, columns));
  };
  return assemble_run(layout(), run, write_panel, out);
}

SiteRounder::SiteRounder(const Algebra& algebra, std::span<const float> input_scales,
                         const ErrorFeedback& feedback)
    : algebra_(algebra),
      input_scales_(input_scales),
      span_(feedback.span),
      inner_(feedback.importance.size() / kGroupColumns) {
  for (const std::vector<uint16_t>& packed : feedback.lower) {
    const size_t size = std::min(span_, feedback.importance.size() - transfers_.size() * span_);
    const Dense lower(size, size);
    algebra.pool.run(size - 1, [&](size_t above, size_t /*thread*/) {
      widen_to_float(DType::kF16,
                     std::as_bytes(std::span(packed).subspan(above * (above + 1) / 2, above + 1)),
                     lower.row(above + 1).data());
    });
    transfers_.push_back(Dense::copy_of(lower.transposed()));
  }
  for (size_t group = 0; group < inner_.size(); ++group) {
    const size_t first = group * kGroupColumns;
    std::copy_n(&feedback.importance[first], kGroupColumns, inner_[group].importance);
    copy(transfers_[first / span_].part(first % span_, first % span_, kGroupColumns, kGroupColumns),
         {inner_[group].transfer[0], kGroupColumns, kGroupColumns, kGroupColumns});
  }
}

/// `rotated` is [padded columns][the rows of whole panels].
void SiteRounder::round_panels(const View& rotated, size_t first_panel, RoundedMatrix& out) const {
  float* row_scales = &out.row_scales[first_panel * kPanelRows];
  for (size_t column = 0; column < rotated.rows; ++column) {
    for (size_t row = 0; row < rotated.columns; ++row)
      row_scales[row] = std::max(row_scales[row], std::abs(rotated.at(column, row)));
  }
  for (size_t row = 0; row < rotated.columns; ++row)
    row_scales[row] = quant::row_scale_for(*out.books[first_panel + row / kPanelRows], row_scales[row]);

  const Dense errors(span_, rotated.columns);
  const Dense targets(kGroupColumns, rotated.columns);
  for (size_t group = out.groups_per_panel; group-- > 0;) {
    const View weights = rotated.some_rows(group * kGroupColumns, kGroupColumns);
    const size_t within = span_ == 0 ? 0 : group * kGroupColumns % span_;
    if (span_ != 0) {
      const Dense& transfer = transfers_[group * kGroupColumns / span_];
      const size_t later = within + kGroupColumns;
      copy(weights, targets);
      algebra_.multiply_here(transfer.part(within, later, kGroupColumns, transfer.columns - later),
                             errors.some_rows(later, transfer.columns - later), targets, Update::kAdd);
    }
    for (size_t row = 0; row < rotated.columns; row += kPanelRows) {
      const size_t panel = first_panel + row / kPanelRows;
      const size_t index = panel * out.groups_per_panel + group;
      const auto view_of = [](float* values) { return View{values, kGroupColumns, kPanelRows, kPanelRows}; };
      quant::GroupValues own_weights;
      copy(weights.some_columns(row, kPanelRows), view_of(own_weights[0]));
      if (span_ == 0) {
        quant::round_group(*out.books[panel], own_weights, row_scales + row, out.groups[index]);
        continue;
      }
      quant::GroupValues own_targets;
      quant::GroupValues own_errors;
      copy(targets.some_columns(row, kPanelRows), view_of(own_targets[0]));
      quant::round_group(*out.books[panel], own_weights, row_scales + row, inner_[group], own_targets,
                         own_errors, out.groups[index]);
      copy(view_of(own_errors[0]), errors.part(within, row, kGroupColumns, kPanelRows));
      if (!out.unrounded.empty())
        std::memcpy(&out.unrounded[index * kGroupColumns * kPanelRows], own_targets, sizeof own_targets);
    }
  }
}

RoundedMatrix SiteRounder::round(const MatrixView& view, std::vector<const quant::Codebook*> books,
                                 bool keep_unrounded) const {
  RoundedMatrix out(view.rows, view.columns, std::move(books));
  if (keep_unrounded) out.unrounded.resize(out.groups.size() * kGroupColumns * kPanelRows);
  // Several panels share each pass over the transfers.
  const size_t together = span_ == 0 ? 2 : std::clamp<size_t>(out.books.size() / algebra_.pool.size(), 1, 6);
  std::vector<MatrixReader> readers(algebra_.pool.size());
  algebra_.pool.run(divide_up(out.books.size(), together), [&](size_t task, size_t thread) {
    throw_if_interrupted();
    const size_t first = task * together * kPanelRows;
    const size_t count = std::min(together * kPanelRows, view.rows - first);
    const Dense rotated(out.groups_per_panel * kGroupColumns, round_up(count, kPanelRows));
    const View rows = {const_cast<float*>(readers[thread].read_floats(view, first, count)), count,
                       view.columns, view.columns};
    copy(rows.transposed(), rotated.part(0, 0, view.columns, count));
    for (size_t column = 0; column < input_scales_.size(); ++column) {
      for (float& weight : rotated.row(column)) weight /= input_scales_[column];
    }
    for (size_t column = 0; column < rotated.rows; column += kGroupColumns)
      quant::rotate(&rotated.at(column, 0), rotated.row_step, rotated.columns, quant::kWeightRotationScale);
    round_panels(rotated, task * together, out);
  });
  return out;
}

}  // namespace zubda
