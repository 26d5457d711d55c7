#include <utility>

#include "backend/cpu/workers.h"
#include "quantize/training/tape.h"

namespace zubda {
namespace {

/// Every second column, from column `first` on.
View alternate_columns(const Dense& pairs, size_t first) {
  return {pairs.data + first, pairs.rows, pairs.columns / 2, pairs.row_step, 2};
}

void copy_elements(const View& from, const View& to) {
  for (size_t row = 0; row < from.rows; ++row) {
    for (size_t column = 0; column < from.columns; ++column) to.at(row, column) = from.at(row, column);
  }
}

/// For one token: turns the gradient at activation(linear) * factor into that at `linear`, and `factor`, if
/// there is one, into its own gradient. Uses `linear` up.
void reverse_activation(const cpu::KernelTable& kernels, Activation activation, float* linear, float* factor,
                        std::span<float> gradient) {
  if (factor != nullptr) {
    std::vector<float> activated(linear, linear + gradient.size());
    kernels.activate(activation, activated.data(), nullptr, activated.size());
    if (activation == Activation::kClampedSwiglu) {
      for (size_t i = 0; i < gradient.size(); ++i) {
        if (std::abs(factor[i]) > kSwigluLimit) activated[i] = 0;
        factor[i] = std::clamp(factor[i], -kSwigluLimit, kSwigluLimit) + 1;
      }
    }
    for (size_t i = 0; i < gradient.size(); ++i)
      gradient[i] *= std::exchange(factor[i], activated[i] * gradient[i]);
  }
  kernels.differentiate(activation, linear, gradient.size());
  kernels.activate(Activation::kNone, gradient.data(), linear, gradient.size());
}

}  // namespace

struct Tape::RecordedGroup {
  struct Output {
    Projection projection;
    Dense linear;  ///< Before the activation; kept only if there is one, or a factor.
    Dense factor;
  };

  Rows in;
  std::vector<uint32_t> picks;
  Dense inputs;
  std::vector<Output> outputs;
};

void Tape::project(std::span<const ProjectionGroup> groups) {
  if (learner_ == nullptr) return cpu_.project(groups);
  for (const ProjectionGroup& group : groups) record_group(group);
}

void Tape::record_group(const ProjectionGroup& group) {
  const auto record = std::make_shared<RecordedGroup>();
  record->in = group.in;
  record->inputs = Dense(group.tokens(), group.in.width);
  for (size_t token = 0; token < group.tokens(); ++token)
    record->picks.push_back(group.picks.empty() ? token : group.picks[token]);
  algebra_.for_each_row(group.tokens(), [&](size_t token) {
    std::ranges::copy(values(group.in).row(record->picks[token]), record->inputs.row(token).begin());
  });
  const auto apply = [&](const Linear& linear) {
    learner_->on_inputs(linear.matrix, record->inputs);
    Dense result(group.tokens(), linear.matrix.rows);
    if (!linear.bias.empty()) zubda::copy({cpu::floats(linear.bias), result.rows, result.columns, 0}, result);
    learner_->multiply(linear.matrix, false, record->inputs, result);
    return result;
  };
  for (const Projection& projection : group.projections) {
    RecordedGroup::Output& output = record->outputs.emplace_back(RecordedGroup::Output{projection, {}, {}});
    Dense result = apply(*projection.linear);
    if (projection.linear->paired) {
      const Dense pairs = std::exchange(result, Dense(result.rows, result.columns / 2));
      output.factor = Dense(result.rows, result.columns);
      copy_elements(alternate_columns(pairs, 0), result);
      copy_elements(alternate_columns(pairs, 1), output.factor);
    }
    if (projection.factor != nullptr) output.factor = apply(*projection.factor);
    const bool is_linear = projection.factor == nullptr && projection.activation == Activation::kNone;
    algebra_.for_each_row(result.rows, [&](size_t token) {
      std::vector<float> row(result.row_step);
      std::ranges::copy(result.row(token), row.begin());
      if (!is_linear) {
        algebra_.kernels.activate(projection.activation, row.data(),
                                  output.factor.data != nullptr ? output.factor.row(token).data() : nullptr,
                                  row.size());
      }
      const View out = values(projection.out).some_rows(token, 1);
      if (!projection.accumulate) std::ranges::fill(out.row(0), 0.0F);
      add_scaled({row.data(), 1, result.columns}, projection.scale, out);
    });
    if (!is_linear) output.linear = std::move(result);
  }
  steps_.emplace_back([this, record] { reverse_group(*record); });
}

void Tape::reverse_group(RecordedGroup& group) {
  std::vector<ProductGradient> products;
  for (RecordedGroup::Output& output : group.outputs) {
    const Projection& projection = output.projection;
    const View from = gradient(projection.out);
    Dense outputs(from.rows, from.columns);
    Dense at_factor = std::move(output.factor);
    algebra_.for_each_row(from.rows, [&](size_t token) {
      add_scaled(from.some_rows(token, 1), projection.scale, outputs.some_rows(token, 1));
      if (!projection.accumulate) std::ranges::fill(from.row(token), 0.0F);
      if (output.linear.data == nullptr) return;
      reverse_activation(algebra_.kernels, projection.activation, output.linear.row(token).data(),
                         at_factor.data != nullptr ? at_factor.row(token).data() : nullptr,
                         {outputs.row(token).data(), outputs.row_step});
    });
    if (projection.linear->paired) {
      const Dense at_gate = std::exchange(outputs, Dense(outputs.rows, 2 * outputs.columns));
      copy_elements(at_gate, alternate_columns(outputs, 0));
      copy_elements(at_factor, alternate_columns(outputs, 1));
    }
    if (projection.factor != nullptr) products.push_back({&projection.factor->matrix, std::move(at_factor)});
    products.push_back({&projection.linear->matrix, std::move(outputs)});
  }

  const Dense at_inputs(group.inputs.rows, group.inputs.columns);
  for (const ProductGradient& product : products)
    learner_->multiply(*product.matrix, true, product.outputs, at_inputs);
  const View to = gradient(group.in);
  for (size_t token = 0; token < at_inputs.rows; ++token)
    add_scaled(at_inputs.some_rows(token, 1), 1, to.some_rows(group.picks[token], 1));
  learner_->on_products(group.inputs, products);
}

}  // namespace zubda
