#include "quantize/row_feedback.h"

#include "base/float16.h"

namespace zubda {
namespace {

/// More turns gain little, and leave the threads less to share.
constexpr size_t kMostTurns = 16;

/// The products in order of place, with their correlations shrunk.
Dense arrange(const View& products, const Turns& turns, size_t tokens) {
  const size_t size = round_up(products.rows, kPanelRows);
  const auto place = [&](size_t row) {
    return turns.place_of(row / kPanelRows) * kPanelRows + row % kPanelRows;
  };
  double total = 0;
  for (size_t row = 0; row < products.rows; ++row) total += products.at(row, row);
  const auto floor = static_cast<float>(0.03 * total / static_cast<double>(size) + 1e-30);
  // The fewer the tokens, the more of the correlations are chance.
  const auto trust =
      static_cast<float>(1 / (1.1 + static_cast<double>(size) / static_cast<double>(tokens + 1)));
  Dense arranged(size, size);
  for (size_t row = 0; row < size; ++row) arranged.at(row, row) = floor;
  for (size_t row = 0; row < products.rows; ++row) {
    arranged.at(place(row), place(row)) += products.at(row, row);
    for (size_t column = 0; column < row; ++column) {
      arranged.at(std::max(place(row), place(column)), std::min(place(row), place(column))) =
          trust * products.at(row, column);
    }
  }
  return arranged;
}

/// Replaces `row` by x, where x times the lower triangle of `block` is `row`.
void divide(std::span<float> row, const View& block) {
  for (size_t last = row.size(); last-- > 0;) {
    const float factor = row[last] /= block.at(last, last);
    const float* __restrict below = block.row(last).data();
    for (size_t column = 0; column < last; ++column) row[column] -= factor * below[column];
  }
}

}  // namespace

Turns::Turns(size_t panels, bool several)
    : panels_(panels), count_(std::clamp<size_t>(panels / 2, 1, several ? kMostTurns : 1)) {}

RowFeedback RowFeedback::from_gradients(const Algebra& algebra, const View& products, size_t tokens,
                                        std::span<float> row_weights) {
  const Turns turns(divide_up(products.rows, kPanelRows), true);
  const Dense factor = arrange(products, turns, tokens);
  algebra.factor(factor);
  for (size_t row = 0; row < products.rows; ++row) {
    const size_t panel = row / kPanelRows;
    const size_t place = turns.place_of(panel) * kPanelRows + row % kPanelRows;
    const std::span<const float> whole = factor.row(place).first(place + 1);
    const auto own = whole.subspan(turns.first_place(panel % turns.count()) * kPanelRows);
    row_weights[row] *= dot(own, own) / dot(whole, whole);
  }
  RowFeedback feedback;
  for (size_t turn = 0; turn < turns.count(); ++turn) {
    const size_t first = turns.first_place(turn) * kPanelRows;
    const size_t end = turns.first_place(turn + 1) * kPanelRows;
    const View later = factor.part(end, first, factor.rows - end, end - first);
    std::vector<uint16_t>& packed = feedback.by_turn.emplace_back(later.rows * later.columns);
    algebra.pool.run(later.rows, [&](size_t row, size_t /*thread*/) {
      divide(later.row(row), factor.part(first, first, later.columns, later.columns));
      algebra.kernels.to_f16(later.row(row).data(), later.columns, &packed[row * later.columns]);
    });
  }
  return feedback;
}

Dense RowFeedback::transfers(const Turns& turns, size_t turn) const {
  const size_t width = (turns.first_place(turn + 1) - turns.first_place(turn)) * kPanelRows;
  Dense unpacked(by_turn[turn].size() / width, width);
  for (size_t row = 0; row < unpacked.rows; ++row) {
    widen_to_float(DType::kF16, std::as_bytes(std::span(by_turn[turn]).subspan(row * width, width)),
                   unpacked.row(row).data());
  }
  return unpacked;
}

}  // namespace zubda
