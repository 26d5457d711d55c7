#include "quantize/site_statistics.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/float16.h"
#include "base/portable_math.h"
#include "formats/quant/layout.h"
#include "formats/quant/rotation.h"

namespace zubda {
namespace {

using quant::kGroupColumns;

/// The squared error that rounding to 8 bits leaves in a group of activations, over their variance.
constexpr double kInputError = 3.5e-5;

/// The geometric mean of those above zero, which outliers hardly move; 1 if there is none.
float typical(std::span<const float> values) {
  double sum = 0;
  double count = 0;
  for (const float value : values) {
    if (value <= 0) continue;
    sum += portable::log(value);
    ++count;
  }
  return count == 0 ? 1 : static_cast<float>(portable::exp(sum / count));
}

/// Each token's share of a covariance is the root of its weight, at the same total. A few tokens have most of
/// the weight, and would otherwise leave too little evidence of what other text does.
Dense temper(const View& rows, std::span<const float> weights) {
  double total = 0;
  double roots = 1e-30;
  for (const float weight : weights) {
    total += weight;
    roots += std::sqrt(weight);
  }
  return scale_rows(rows, [&](size_t token) {
    return static_cast<float>(std::sqrt(std::sqrt(weights[token]) * total / roots));
  });
}

void rotate_rows(const Algebra& algebra, const View& matrix) {
  constexpr size_t kWidth = 128;
  algebra.pool.run(matrix.rows / kGroupColumns, [&](size_t group, size_t /*thread*/) {
    for (size_t first = 0; first < matrix.columns; first += kWidth) {
      quant::rotate(&matrix.at(group * kGroupColumns, first), matrix.row_step,
                    std::min(kWidth, matrix.columns - first), 1);
    }
  });
}

}  // namespace

void ErrorFeedback::put_into(Record& record) const {
  record.put(std::vector<uint64_t>{span, lower.size(), rows.size()});
  record.put(importance);
  for (const auto& part : lower) record.put(part);
  for (const auto& [matrix, feedback] : rows) {
    record.put(std::vector<uint64_t>{matrix});
    record.put(std::vector<uint64_t>{feedback.by_turn.size()});
    for (const auto& packed : feedback.by_turn) record.put(packed);
  }
}

ErrorFeedback ErrorFeedback::take_from(Record& record) {
  const auto sizes = record.take<uint64_t>();
  ErrorFeedback feedback = {record.take<float>(), {}, sizes.at(0), {}};
  while (feedback.lower.size() < sizes.at(1)) feedback.lower.push_back(record.take<uint16_t>());
  while (feedback.rows.size() < sizes.at(2)) {
    auto& by_turn = feedback.rows[record.take<uint64_t>().at(0)].by_turn;
    by_turn.resize(record.take<uint64_t>().at(0));
    for (auto& packed : by_turn) packed = record.take<uint16_t>();
  }
  return feedback;
}

SiteSums::SiteSums(const Inventory& inventory, const InputSite& site, size_t most_span)
    : site_(site),
      span_(round_up(divide_up(site.columns, divide_up(site.columns, most_span)), kGroupColumns)) {
  for (size_t first = 0; first < site.columns; first += span_) {
    const size_t size = round_up(std::min(span_, site.columns - first), kGroupColumns);
    products_.emplace_back(size, size);
  }
  for (const size_t matrix : site.matrices) {
    const size_t rows = row_weights_.emplace_back(inventory.matrices[matrix].source.view.rows).size();
    const size_t size = site.kind == InputSite::Kind::kPlain && rows <= most_span ? rows : 0;
    row_products_.emplace_back(size, size);
  }
}

void SiteSums::add_gradients(const Algebra& algebra, size_t member, const View& gradients) {
  float* __restrict rows = row_weights_[member].data();
  for (size_t token = 0; token < gradients.rows; ++token) {
    const float* __restrict gradient = gradients.row(token).data();
    for (size_t row = 0; row < gradients.columns; ++row) rows[row] += gradient[row] * gradient[row];
  }
  if (row_products_[member].rows == 0) return;
  // Here too, a token counts by the root of its energy.
  const Dense tempered = scale_rows(gradients, [&](size_t token) {
    const float energy = dot(gradients.row(token), gradients.row(token));
    return 1 / std::sqrt(std::sqrt(energy + 1e-20F));
  });
  algebra.add_products(tempered, row_products_[member]);
}

void SiteSums::add_inputs(const Algebra& algebra, const View& inputs, std::span<const float> token_weights) {
  const Dense weighted = temper(inputs, token_weights);
  for (size_t index = 0; index < products_.size(); ++index)
    algebra.add_products(weighted.some_columns(index * span_, products_[index].rows), products_[index]);
  tokens_ += inputs.rows;
}

std::vector<float> SiteSums::diagonal() const {
  std::vector<float> energies(site_.columns);
  for (size_t column = 0; column < energies.size(); ++column)
    energies[column] = products_[column / span_].at(column % span_, column % span_);
  return energies;
}

void SiteSums::add_to_diagonal(std::span<const float> energies) {
  for (size_t column = 0; column < energies.size(); ++column)
    products_[column / span_].at(column % span_, column % span_) += energies[column];
}

/// Turns the row weights into shares of 1. Part is spread evenly, for text unlike the calibration text: most
/// of all over a vocabulary, whose rows matter as often as their tokens occur.
void SiteSums::share_out_rows() {
  const double even_part =
      site_.kind == InputSite::Kind::kHead || site_.kind == InputSite::Kind::kLookup ? 0.6 : 0.1;
  double total = 0;
  for (const auto& rows : row_weights_) total = std::accumulate(rows.begin(), rows.end(), total);
  for (auto& rows : row_weights_) {
    const double own = total > 0 ? std::accumulate(rows.begin(), rows.end(), 0.0) / total
                                 : 1 / static_cast<double>(row_weights_.size());
    const double even = own / static_cast<double>(rows.size());
    for (float& weight : rows)
      weight = static_cast<float>(total > 0 ? (1 - even_part) * weight / total + even_part * even : even);
  }
}

/// Rounding errors grow with the product of the weights' and the inputs' total energy. Giving each column the
/// same energy on both sides makes that least.
std::vector<float> SiteSums::choose_input_scales(std::span<const View> weights) const {
  std::vector<float> scales(site_.columns);
  for (size_t member = 0; member < weights.size(); ++member) {
    for (size_t row = 0; row < weights[member].rows; ++row) {
      const float* __restrict values = weights[member].row(row).data();
      const float share = row_weights_[member][row];
      for (size_t column = 0; column < scales.size(); ++column)
        scales[column] += share * values[column] * values[column];
    }
  }
  const std::vector<float> energies = diagonal();
  const float usual_weight = typical(scales);
  const float usual_energy = typical(energies);
  for (size_t column = 0; column < scales.size(); ++column) {
    const float balance =
        std::sqrt(std::sqrt((scales[column] / usual_weight + 0.02F) / (energies[column] / usual_energy)));
    scales[column] = bf16_to_float(float_to_bf16(std::clamp(balance, 1 / 64.0F, 64.0F)));
  }
  return scales;
}

/// Returns the mean energy of each group's rotated inputs.
std::vector<float> SiteSums::factor_span(const Algebra& algebra, size_t index, std::span<const float> scales,
                                         ErrorFeedback& feedback) {
  Dense products = std::move(products_[index]);
  scales = scales.subspan(index * span_, std::min(span_, scales.size() - index * span_));
  // The fewer the tokens, the more of the correlations are chance.
  const auto trust = static_cast<float>(
      1 / (1.02 + 0.5 * static_cast<double>(scales.size()) / static_cast<double>(tokens_ + 1)));
  std::vector<float> energies;
  for (size_t row = 0; row < scales.size(); ++row) {
    for (size_t column = 0; column < row; ++column)
      products.at(row, column) *= trust * scales[row] * scales[column];
    energies.push_back(products.at(row, row) *= scales[row] * scales[row]);
  }
  const float padding = 1e-3F * typical(energies);
  for (size_t row = scales.size(); row < products.rows; ++row) products.at(row, row) = padding;
  mirror_lower_triangle(products);
  rotate_rows(algebra, products);
  products = Dense::copy_of(products.transposed());
  rotate_rows(algebra, products);

  std::vector<float> group_energies(products.rows / kGroupColumns);
  for (size_t row = 0; row < products.rows; ++row)
    group_energies[row / kGroupColumns] += products.at(row, row) / kGroupColumns;
  algebra.factor(products);
  std::vector<float> inverses;
  for (size_t row = 0; row < products.rows; ++row) {
    feedback.importance.push_back(products.at(row, row) * products.at(row, row));
    inverses.push_back(1 / products.at(row, row));
  }
  std::vector<uint16_t>& lower =
      feedback.lower.emplace_back(products.rows * (products.rows - 1) / 2 + kPanelRows);
  for (size_t row = 1; row < products.rows; ++row) {
    for (size_t column = 0; column < row; ++column) products.at(row, column) *= inverses[column];
    algebra.kernels.to_f16(&products.at(row, 0), round_up(row, kPanelRows), &lower[row * (row - 1) / 2]);
  }
  lower.resize(lower.size() - kPanelRows);
  return group_energies;
}

SiteStatistics SiteSums::finish(const Algebra& algebra, std::span<const View> weights,
                                size_t calibration_tokens) {
  const std::vector<float> energies = diagonal();
  if (!all_finite(energies))
    fail("layer {} gave NaN or infinite activations on the calibration text; check the model", site_.layer);
  // A column that this text never woke may matter to another.
  const bool silent = std::ranges::max(energies) < 1e-25F;
  add_to_diagonal(std::vector(energies.size(), silent ? 1e-20F : 0.03F * typical(energies)));
  share_out_rows();

  SiteStatistics result = {choose_input_scales(weights), {}, {}};
  result.feedback.span = span_;
  std::vector<float> input_costs;
  for (size_t index = 0; index < products_.size(); ++index) {
    for (const float energy : factor_span(algebra, index, result.input_scales, result.feedback))
      input_costs.push_back(kGroupColumns * energy);
  }
  std::vector<float> weight_costs(input_costs.size());
  for (size_t column = 0; column < result.feedback.importance.size(); ++column)
    weight_costs[column / kGroupColumns] += result.feedback.importance[column];

  // A group's rotated weights have a variance of their former sum of squares over 64^2.
  const double unit = 0.5 / static_cast<double>(calibration_tokens) / (kGroupColumns * kGroupColumns);
  std::vector<float> scaled(site_.columns);
  for (size_t member = 0; member < weights.size(); ++member) {
    Sensitivity& sensitivity = result.matrices.emplace_back();
    sensitivity.panels.resize(divide_up(weights[member].rows, kPanelRows));
    std::vector<float> remaining(weights[member].rows, 1);
    if (const Dense products = std::move(row_products_[member]); products.rows != 0)
      result.feedback.rows[site_.matrices[member]] =
          RowFeedback::from_gradients(algebra, products, tokens_, remaining);
    for (size_t row = 0; row < weights[member].rows; ++row) {
      std::ranges::transform(weights[member].row(row), result.input_scales, scaled.begin(), std::divides());
      for (size_t group = 0; group < weight_costs.size(); ++group) {
        const auto values = std::span(scaled).subspan(
            group * kGroupColumns, std::min(kGroupColumns, scaled.size() - group * kGroupColumns));
        const double variance = unit * row_weights_[member][row] * dot(values, values);
        sensitivity.panels[row / kPanelRows] +=
            static_cast<float>(variance * remaining[row] * weight_costs[group]);
        sensitivity.inputs += static_cast<float>(variance * input_costs[group] * kInputError);
      }
    }
  }
  return result;
}

}  // namespace zubda
