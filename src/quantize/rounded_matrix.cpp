#include "quantize/rounded_matrix.h"

#include <cmath>

#include "base/float16.h"
#include "base/interrupt.h"
#include "formats/quant/codec.h"
#include "formats/quant/rotation.h"

namespace zubda {

using quant::kGroupColumns;

namespace {

View view_of(quant::GroupValues& values) { return {values[0], kGroupColumns, kPanelRows, kPanelRows}; }

class OwnRounding final : public GroupRounding {
 public:
  explicit OwnRounding(RoundedMatrix& out) : out_(out) {}

  void begin(size_t panel, const View& weights) override {
    float peaks[kPanelRows] = {};
    for (size_t column = 0; column < weights.rows; ++column) {
      for (size_t row = 0; row < kPanelRows; ++row)
        peaks[row] = std::max(peaks[row], std::abs(weights.at(column, row)));
    }
    for (size_t row = 0; row < kPanelRows; ++row)
      out_.row_scales[panel * kPanelRows + row] = quant::row_scale_for(*out_.books[panel], peaks[row]);
  }

  void round(size_t panel, size_t group, const quant::GroupValues& weights, const quant::Feedback* feedback,
             quant::GroupValues& targets, quant::GroupValues& rounded) override {
    const size_t index = panel * out_.groups_per_panel + group;
    quant::round_group(*out_.books[panel], weights, &out_.row_scales[panel * kPanelRows], feedback, targets,
                       out_.groups[index]);
    out_.decode_group(panel, group, rounded);
    quant::put_in_places(rounded[0], kPanelRows, kPanelRows);
    for (size_t place = 0; !out_.unrounded.empty() && place < kGroupColumns; ++place)
      std::ranges::copy(
          targets[place],
          &out_.unrounded[(index * kGroupColumns + quant::column_at_place(place)) * kPanelRows]);
  }

 private:
  RoundedMatrix& out_;
};

}  // namespace

void RoundedMatrix::decode_group(size_t panel, size_t index, quant::GroupValues& out) const {
  const quant::Group& group = groups[panel * groups_per_panel + index];
  float scales[kPanelRows];
  for (size_t row = 0; row < kPanelRows; ++row)
    scales[row] = quant::scale_value(group.scales[row]) * row_scales[panel * kPanelRows + row];
  for (size_t column = 0; column < kGroupColumns; ++column) {
    for (size_t row = 0; row < kPanelRows; ++row)
      out[column][row] = scales[row] * static_cast<float>(group.levels[column][row]);
  }
}

size_t RoundedMatrix::pack_run(const RunLayout& layout, size_t first_panel, size_t run,
                               std::byte* out) const {
  const auto write_panel = [&](size_t number, std::byte* to) {
    const size_t panel = number - first_panel;
    const quant::Codebook& book = *books[panel];
    std::memcpy(to, &row_scales[panel * kPanelRows], quant::kPanelHeaderBytes);
    for (size_t group = 0; group < groups_per_panel; ++group) {
      quant::pack_group(book, groups[panel * groups_per_panel + group],
                        to + quant::kPanelHeaderBytes + group * quant::group_bytes(book.bits));
    }
    return std::pair(book.id, quant::panel_bytes(book.bits, columns));
  };
  return assemble_run(layout, run, write_panel, out);
}

SiteRounder::SiteRounder(const Algebra& algebra, const InputBasis& basis, std::span<const float> input_scales,
                         ErrorFeedback feedback)
    : algebra_(algebra),
      basis_(basis),
      input_scales_(input_scales),
      span_(feedback.span),
      inner_(feedback.importance.size() / kGroupColumns),
      rows_(std::move(feedback.rows)) {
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

Dense SiteRounder::read_panels(MatrixReader& reader, const MatrixView& view, const View& instead,
                               std::span<const size_t> panels) const {
  Dense rotated(round_up(view.columns, kGroupColumns), panels.size() * kPanelRows);
  for (size_t i = 0; i < panels.size(); ++i) {
    const size_t first = panels[i] * kPanelRows;
    const size_t count = std::min(kPanelRows, view.rows - first);
    Dense moved;
    const View rows = instead.rows != 0 ? instead.some_rows(first, count)
                                        : View{const_cast<float*>(reader.read_floats(view, first, count)),
                                               count, view.columns, view.columns};
    copy((basis_.order.empty() ? rows : View(moved = basis_.in_order(rows))).transposed(),
         rotated.part(0, i * kPanelRows, view.columns, count));
  }
  for (size_t column = 0; column < input_scales_.size(); ++column) {
    for (float& weight : rotated.row(column)) weight /= input_scales_[column];
  }
  for (size_t column = 0; basis_.is_rotated && column < rotated.rows; column += kGroupColumns) {
    quant::rotate(&rotated.at(column, 0), rotated.row_step, rotated.columns, quant::kWeightRotationScale);
    quant::put_in_places(&rotated.at(column, 0), rotated.row_step, rotated.columns);
  }
  return rotated;
}

void SiteRounder::round_panels(const View& weights, std::span<const size_t> panels, GroupRounding& format,
                               const View& remainders) const {
  for (size_t i = 0; i < panels.size(); ++i)
    format.begin(panels[i], weights.some_columns(i * kPanelRows, kPanelRows));
  const Dense errors(span_, weights.columns);
  const Dense targets(kGroupColumns, weights.columns);
  for (size_t group = weights.rows / kGroupColumns; group-- > 0;) {
    const size_t first = group * kGroupColumns;
    const size_t within = span_ == 0 ? 0 : first % span_;
    copy(weights.some_rows(first, kGroupColumns), targets);
    if (span_ != 0) {
      const Dense& transfer = transfers_[first / span_];
      const size_t later = within + kGroupColumns;
      algebra_.multiply_here(transfer.part(within, later, kGroupColumns, transfer.columns - later),
                             errors.some_rows(later, transfer.columns - later), targets, Update::kAdd);
    }
    for (size_t row = 0; row < weights.columns; row += kPanelRows) {
      quant::GroupValues own_weights;
      quant::GroupValues own_targets;
      quant::GroupValues rounded;
      copy(weights.part(first, row, kGroupColumns, kPanelRows), view_of(own_weights));
      copy(targets.some_columns(row, kPanelRows), view_of(own_targets));
      format.round(panels[row / kPanelRows], group, own_weights, span_ != 0 ? &inner_[group] : nullptr,
                   own_targets, rounded);
      if (span_ == 0) continue;
      add_scaled(view_of(rounded), -1, view_of(own_weights));
      copy(view_of(own_weights), errors.part(within, row, kGroupColumns, kPanelRows));
      if (remainders.rows != 0)
        add_scaled(view_of(rounded), -1, remainders.part(first, row, kGroupColumns, kPanelRows));
    }
  }
}

RoundedMatrix SiteRounder::round(const LoadedMatrix& source, std::vector<const quant::Codebook*> books,
                                 bool keep_unrounded, const View& instead) const {
  RoundedMatrix out(source.view.rows, source.view.columns, std::move(books));
  if (keep_unrounded) out.unrounded.resize(out.groups.size() * kGroupColumns * kPanelRows);
  OwnRounding format(out);
  round(source, format, instead);
  return out;
}

void SiteRounder::round(const LoadedMatrix& source, GroupRounding& format, const View& instead) const {
  const auto found = rows_.find(source.matrix.number);
  const bool in_turns = found != rows_.end();
  const Turns turns(divide_up(source.view.rows, kPanelRows), in_turns);
  // [padded columns][rows, in order of place]: weight - rounded weight.
  const Dense errors(in_turns ? round_up(source.view.columns, kGroupColumns) : 0,
                     round_up(source.view.rows, kPanelRows));
  std::vector<MatrixReader> readers(algebra_.pool.size());
  for (size_t turn = turns.count(); turn-- > 0;) {
    const size_t first = turns.first_place(turn);
    const size_t end = turns.first_place(turn + 1);
    const Dense transfers = in_turns ? found->second.transfers(turns, turn) : Dense();
    // Several panels share each pass over the transfers.
    const size_t together = span_ == 0 ? 2 : std::clamp<size_t>((end - first) / algebra_.pool.size(), 1, 6);
    algebra_.pool.run(divide_up(end - first, together), [&](size_t task, size_t thread) {
      throw_if_interrupted();
      const size_t place = first + task * together;
      std::vector<size_t> panels(std::min(together, end - place));
      for (size_t i = 0; i < panels.size(); ++i) panels[i] = turns.panel_at(turn, place + i);
      const Dense rotated = read_panels(readers[thread], source.view, instead, panels);
      if (!in_turns) return round_panels(rotated, panels, format, {});
      copy(rotated, errors.some_columns(place * kPanelRows, rotated.columns));
      algebra_.multiply_here(errors.some_columns(end * kPanelRows, transfers.rows),
                             transfers.some_columns((place - first) * kPanelRows, rotated.columns), rotated,
                             Update::kAdd);
      round_panels(rotated, panels, format, errors.some_columns(place * kPanelRows, rotated.columns));
    });
  }
}

}  // namespace zubda
