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
  for (size_t token = 0; token < group.tokens(); ++token) {
    record->picks.push_back(group.picks.empty() ? token : group.picks[token]);
    std::ranges::copy(values(group.in).row(record->picks.back()), record->inputs.row(token).begin());
  }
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
    if (projection.factor != nullptr || projection.activation != Activation::kNone) {
      output.linear = Dense::copy_of(result);
      algebra_.kernels.activate(projection.activation, result.data, output.factor.data,
                                result.values().size());
    }
    const View out = values(projection.out);
    for (size_t token = 0; !projection.accumulate && token < result.rows; ++token)
      std::ranges::fill(out.row(token), 0.0F);
    add_scaled(result, projection.scale, out);
  }
  steps_.emplace_back([this, record] { reverse_group(*record); });
}

void Tape::reverse_group(RecordedGroup& group) {
  std::vector<ProductGradient> products;
  for (auto& [projection, linear, factor] : group.outputs) {
    Dense outputs =
        projection.accumulate ? Dense::copy_of(gradient(projection.out)) : take_gradient(projection.out);
    const std::span<float> flat = outputs.values();
    for (size_t i = 0; projection.scale != 1 && i < flat.size(); ++i) flat[i] *= projection.scale;
    Dense at_factor;
    if (factor.data != nullptr) {
      at_factor = Dense::copy_of(linear);
      algebra_.kernels.activate(projection.activation, at_factor.data, nullptr, flat.size());
      const bool clamps = projection.activation == Activation::kClampedSwiglu;
      for (size_t i = 0; i < flat.size(); ++i) {
        at_factor.data[i] *= clamps && std::abs(factor.data[i]) > kSwigluLimit ? 0 : flat[i];
        flat[i] *= clamps ? std::clamp(factor.data[i], -kSwigluLimit, kSwigluLimit) + 1 : factor.data[i];
      }
    }
    if (linear.data != nullptr) {
      algebra_.kernels.differentiate(projection.activation, linear.data, flat.size());
      algebra_.kernels.activate(Activation::kNone, flat.data(), linear.data, flat.size());
    }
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
