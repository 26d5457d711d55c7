#include "quantize/site_statistics.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/float16.h"
#include "base/portable_math.h"
#include "formats/quant/rotation.h"
#include "formats/quant/rounding.h"

namespace zubda {
namespace {

using quant::kGroupColumns;

/// Longer spans of error feedback gain little, and cost time and memory by their square.
constexpr size_t kMostSpan = 4096;
constexpr size_t kMostLayerSumBytes = size_t{1} << 30;

size_t even_span(const InputSite& site, size_t most) {
  return round_up(divide_up(site.columns, divide_up(site.columns, most)), kGroupColumns);
}

/// The rows of a matrix that get feedback: all or none.
size_t fed_rows(const Inventory& inventory, const InputSite& site, size_t matrix, size_t most_span) {
  const size_t rows = inventory.matrices[matrix].source.view.rows;
  return site.kind == InputSite::Kind::kPlain && rows <= most_span ? rows : 0;
}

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
std::vector<float> tempered_factors(std::span<const float> weights) {
  double total = 0;
  double roots = 1e-30;
  for (const float weight : weights) {
    total += weight;
    roots += std::sqrt(weight);
  }
  std::vector<float> factors;
  for (const float weight : weights)
    factors.push_back(static_cast<float>(std::sqrt(std::sqrt(weight) * total / roots)));
  return factors;
}

void share_among_heads(const InputBasis& basis, std::span<float> sums) {
  const size_t stride = basis.head_width;
  for (size_t first = 0; basis.sharing > 1 && first < sums.size(); first += stride * basis.sharing) {
    for (size_t i = first + stride; i < first + stride * basis.sharing; ++i)
      sums[first + i % stride] += sums[i];
    for (size_t i = first + stride; i < first + stride * basis.sharing; ++i)
      sums[i] = sums[first + i % stride];
  }
}

void transpose(const View& square) {
  for (size_t row = 0; row < square.rows; row += kGroupColumns) {
    for (size_t column = 0; column <= row; column += kGroupColumns) {
      const View lower = square.part(row, column, kGroupColumns, kGroupColumns);
      const View upper = square.part(column, row, kGroupColumns, kGroupColumns);
      const Dense turned = Dense::copy_of(lower.transposed());
      if (column != row) copy(upper.transposed(), lower);
      copy(turned, upper);
    }
  }
}

void rotate_rows(const Algebra& algebra, const View& matrix) {
  constexpr size_t kWidth = 128;
  algebra.pool.run(matrix.rows / kGroupColumns, [&](size_t group, size_t /*thread*/) {
    for (size_t first = 0; first < matrix.columns; first += kWidth) {
      float* columns = &matrix.at(group * kGroupColumns, first);
      const size_t width = std::min(kWidth, matrix.columns - first);
      quant::rotate(columns, matrix.row_step, width, 1);
      quant::put_in_places(columns, matrix.row_step, width);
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
    : inventory_(inventory), site_(site), span_(even_span(site, most_span)) {
  for (size_t first = 0; first < site.columns; first += span_) {
    const size_t size = round_up(std::min(span_, site.columns - first), kGroupColumns);
    products_.emplace_back(size, size);
  }
  for (const size_t matrix : site.matrices) {
    row_weights_.emplace_back(inventory.matrices[matrix].source.view.rows);
    const size_t size = fed_rows(inventory, site, matrix, most_span);
    row_products_.emplace_back(size, size);
  }
}

uint64_t SiteSums::bytes_for(const Inventory& inventory, const InputSite& site, size_t most_span) {
  uint64_t floats = round_up(site.columns, kGroupColumns) * even_span(site, most_span);
  for (const size_t matrix : site.matrices) {
    const size_t rows = round_up(fed_rows(inventory, site, matrix, most_span), kGroupColumns);
    floats += rows * rows + inventory.matrices[matrix].source.view.rows;
  }
  return floats * sizeof(float);
}

size_t SiteSums::span_in(const Inventory& inventory, size_t layer) {
  uint64_t columns = 0;
  for (const InputSite& site : inventory.sites) {
    if (site.layer != layer) continue;
    columns += site.columns;
    for (const size_t matrix : site.matrices) columns += fed_rows(inventory, site, matrix, kMostSpan);
  }
  return std::clamp<size_t>(
      std::bit_floor(kMostLayerSumBytes / sizeof(float) / std::max<uint64_t>(columns, 1)), 64, kMostSpan);
}

void add_energies(const View& inputs, std::span<const float> token_weights, std::span<float> energies) {
  const std::vector<float> factors = tempered_factors(token_weights);
  for (size_t token = 0; token < inputs.rows; ++token) {
    const float* __restrict values = inputs.row(token).data();
    const float weight = factors[token] * factors[token];
    for (size_t column = 0; column < energies.size(); ++column)
      energies[column] += weight * values[column] * values[column];
  }
}

void SiteSums::for_each_row(size_t member, FunctionRef<void(size_t, std::span<const float>)> visit) const {
  const MatrixView& view = inventory_.matrices[site_.matrices[member]].source.view;
  MatrixReader reader;
  for (size_t first = 0; first < view.rows; first += kPanelRows) {
    const size_t count = std::min(kPanelRows, view.rows - first);
    View rows = {reader.read_floats(view, first, count), count, view.columns, view.columns};
    const Dense moved = site_.basis.order.empty() ? Dense() : site_.basis.in_order(rows);
    if (moved.rows != 0) rows = moved;
    for (size_t row = 0; row < count; ++row) visit(first + row, rows.row(row));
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
  std::vector<float> factors = algebra.energies(gradients);
  for (float& factor : factors) factor = 1 / std::sqrt(std::sqrt(factor + 1e-20F));
  algebra.add_rounded_products(gradients, factors, row_products_[member]);
}

void SiteSums::add_inputs(const Algebra& algebra, const View& inputs, std::span<const float> token_weights) {
  const std::vector<float> factors = tempered_factors(token_weights);
  const Dense moved = site_.basis.order.empty() ? Dense() : site_.basis.in_order(inputs);
  const View ordered = site_.basis.order.empty() ? inputs : View(moved);
  for (size_t first = 0; first < site_.columns; first += span_) {
    algebra.add_rounded_products(ordered.some_columns(first, std::min(span_, site_.columns - first)), factors,
                                 products_[first / span_]);
  }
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
std::vector<float> SiteSums::choose_input_scales() const {
  const InputBasis& basis = site_.basis;
  std::vector<float> scales(site_.columns, basis.is_scaled ? 0 : 1);
  if (!basis.is_scaled) return scales;
  for (size_t member = 0; member < site_.matrices.size(); ++member) {
    for_each_row(member, [&](size_t row, std::span<const float> values) {
      const float share = row_weights_[member][row];
      for (size_t column = 0; column < scales.size(); ++column)
        scales[column] += share * values[column] * values[column];
    });
  }
  std::vector<float> energies = diagonal();
  for (std::vector<float>* sums : {&scales, &energies}) share_among_heads(basis, *sums);
  // Other programs may hold activations as F16, whose range leaves less room.
  const float limit = basis.is_rotated ? 64 : 16;
  const float usual_weight = typical(scales);
  const float usual_energy = typical(energies);
  for (size_t column = 0; column < scales.size(); ++column) {
    const float weight = scales[column] / usual_weight + 0.02F;
    const float energy = energies[column] / usual_energy;
    // Without a rotation, a block's largest weight sets its step, so even weights count for more.
    const float balance =
        basis.is_rotated
            ? std::sqrt(std::sqrt(weight / energy))
            : static_cast<float>(portable::pow(weight, 1.0 / 3) / portable::pow(energy, 1.0 / 6));
    scales[column] = bf16_to_float(float_to_bf16(std::clamp(balance, 1 / limit, limit)));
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
  if (site_.basis.is_rotated) {
    mirror_lower_triangle(products);
    rotate_rows(algebra, products);
    transpose(products);
    rotate_rows(algebra, products);
  }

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

SiteStatistics SiteSums::finish(const Algebra& algebra, size_t calibration_tokens) {
  const std::vector<float> energies = diagonal();
  if (!all_finite(energies))
    fail("layer {} gave NaN or infinite activations on the calibration text; check the model", site_.layer);
  // A column that this text never woke may matter to another.
  const bool silent = std::ranges::max(energies) < 1e-25F;
  add_to_diagonal(std::vector(energies.size(), silent ? 1e-20F : 0.03F * typical(energies)));
  share_out_rows();

  SiteStatistics result = {choose_input_scales(), {}, {}};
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
  const double unit = 0.5 / static_cast<double>(calibration_tokens) /
                      static_cast<double>(kGroupColumns * (site_.basis.is_rotated ? kGroupColumns : 1));
  std::vector<float> scaled(site_.columns);
  for (size_t member = 0; member < site_.matrices.size(); ++member) {
    Sensitivity& sensitivity = result.matrices.emplace_back();
    sensitivity.panels.resize(divide_up(row_weights_[member].size(), kPanelRows));
    std::vector<float> remaining(row_weights_[member].size(), 1);
    if (const Dense products = std::move(row_products_[member]); products.rows != 0)
      result.feedback.rows[site_.matrices[member]] =
          RowFeedback::from_gradients(algebra, products, tokens_, remaining);
    for_each_row(member, [&](size_t row, std::span<const float> weights) {
      std::ranges::transform(weights, result.input_scales, scaled.begin(), std::divides());
      for (size_t group = 0; group < weight_costs.size(); ++group) {
        const auto values = std::span(scaled).subspan(
            group * kGroupColumns, std::min(kGroupColumns, scaled.size() - group * kGroupColumns));
        const double variance = unit * row_weights_[member][row] * dot(values, values);
        sensitivity.panels[row / kPanelRows] +=
            static_cast<float>(variance * remaining[row] * weight_costs[group]);
        sensitivity.inputs += static_cast<float>(variance * input_costs[group] * kInputError);
      }
    });
  }
  return result;
}

}  // namespace zubda
