#include "quantize/training/trained_matrix.h"

#include <utility>

#include "formats/quant/rotation.h"

namespace zubda {
namespace {

using quant::Codebook;
using quant::kGroupColumns;
constexpr size_t kGroupValues = kGroupColumns * kPanelRows;

}  // namespace

TrainedMatrix::TrainedMatrix(RoundedMatrix start, std::span<const float> input_scales, ThreadPool& pool)
    : rounded_(std::move(start)),
      input_scales_(input_scales),
      latent_(std::move(rounded_.unrounded)),
      code_moments_(latent_.size()),
      scale_moments_(rounded_.row_scales.size()),
      weights_(rounded_.groups_per_panel * kGroupColumns, rounded_.row_scales.size()),
      gradient_(weights_.rows, weights_.columns) {
  pool.run(rounded_.books.size(), [&](size_t panel, size_t /*thread*/) {
    for (size_t group = panel * rounded_.groups_per_panel; group < (panel + 1) * rounded_.groups_per_panel;
         ++group) {
      for (size_t at = 0; at < kGroupValues; ++at) {
        const float scale = quant::scale_value(rounded_.groups[group].scales[at % kPanelRows]) *
                            rounded_.row_scales[panel * kPanelRows + at % kPanelRows];
        latent_[group * kGroupValues + at] *= scale == 0 ? 0 : 1 / scale;
      }
    }
    decode_panel(panel);
  });
}

void TrainedMatrix::decode_panel(size_t panel) {
  for (size_t index = 0; index < rounded_.groups_per_panel; ++index) {
    quant::GroupValues values;
    rounded_.decode_group(panel, index, values);
    quant::rotate_back(values[0], kPanelRows, kPanelRows);
    for (size_t column = index * kGroupColumns;
         column < std::min(rounded_.columns, (index + 1) * kGroupColumns); ++column) {
      float* __restrict to = &weights_.at(column, panel * kPanelRows);
      for (size_t row = 0; row < kPanelRows; ++row)
        to[row] = values[column % kGroupColumns][row] * input_scales_[column];
    }
  }
}

void TrainedMatrix::step_panel(size_t panel, float code_rate, float scale_rate) {
  const Codebook& book = *rounded_.books[panel];
  const float spacing = -2 * book.extreme() / static_cast<float>(1 << book.bits);
  const AdamClock clock = clock_;
  float at_scales[kPanelRows] = {};
  for (size_t index = 0; index < rounded_.groups_per_panel; ++index) {
    const size_t number = panel * rounded_.groups_per_panel + index;
    quant::Group& group = rounded_.groups[number];
    quant::GroupValues at_weights = {};
    for (size_t column = index * kGroupColumns;
         column < std::min(rounded_.columns, (index + 1) * kGroupColumns); ++column) {
      float* __restrict from = &gradient_.at(column, panel * kPanelRows);
      for (size_t row = 0; row < kPanelRows; ++row)
        at_weights[column % kGroupColumns][row] = std::exchange(from[row], 0.0F) * input_scales_[column];
    }
    quant::rotate(at_weights[0], kPanelRows, kPanelRows, 1);
    float scales[kPanelRows];
    for (size_t row = 0; row < kPanelRows; ++row) scales[row] = quant::scale_value(group.scales[row]);
    for (size_t column = 0; column < kGroupColumns; ++column) {
      float* __restrict latent = &latent_[number * kGroupValues + column * kPanelRows];
      Moments* __restrict moments = &code_moments_[number * kGroupValues + column * kPanelRows];
      int32_t slots[kPanelRows];
      for (size_t row = 0; row < kPanelRows; ++row)
        at_scales[row] +=
            at_weights[column][row] * scales[row] * static_cast<float>(group.levels[column][row]);
      if (book.is_trellis) continue;  // No code can move alone, so only the scales learn.
      for (size_t row = 0; row < kPanelRows; ++row)
        latent[row] -=
            code_rate * spacing * moments[row].update(at_weights[column][row] * scales[row], clock);
      for (size_t row = 0; row < kPanelRows; ++row) slots[row] = Codebook::slot_of(latent[row]);
      for (size_t row = 0; row < kPanelRows; ++row)
        group.levels[column][row] = static_cast<int8_t>(book.nearest(slots[row]));
    }
  }
  for (size_t row = 0; row < kPanelRows; ++row) {
    rounded_.row_scales[panel * kPanelRows + row] *=
        1 - scale_rate * scale_moments_[panel * kPanelRows + row].update(at_scales[row], clock);
  }
  decode_panel(panel);
}

void TrainedMatrix::step(float code_rate, float scale_rate, ThreadPool& pool) {
  clock_.tick();
  pool.run(rounded_.books.size(),
           [&](size_t panel, size_t /*thread*/) { step_panel(panel, code_rate, scale_rate); });
}

void TrainedMatrix::restore(RoundedMatrix earlier, ThreadPool& pool) {
  rounded_ = std::move(earlier);
  pool.run(rounded_.books.size(), [&](size_t panel, size_t /*thread*/) { decode_panel(panel); });
}

}  // namespace zubda
