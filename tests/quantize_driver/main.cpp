// quantize_driver FOLDER FIRST LAST  prints, for each matrix of those layers and for their input, the slope
// of a random loss along a random direction: by the backward pass, and by central differences.
// quantize_driver differences FOLDER, and gradients FOLDER FILE, are for classifiers: see encoders.h.
#include <fmt/core.h>

#include <cmath>

#include "backend/cpu/instruction_sets.h"
#include "quantize/inventory.h"
#include "quantize_driver/encoders.h"
#include "support/random_weights.h"

namespace zubda {
namespace {

Dense random_like(const View& view, uint32_t seed) {
  std::vector<float> values = testing::normal_floats(view.rows * view.columns, seed);
  return Dense::copy_of({values.data(), view.rows, view.columns, view.columns});
}

double inner_product(const View& a, const View& b) {
  double sum = 0;
  for (size_t row = 0; row < a.rows; ++row)
    sum = std::inner_product(a.row(row).begin(), a.row(row).end(), b.row(row).begin(), sum);
  return sum;
}

struct Checker final : Learner {
  Checker(const Inventory& all, const Algebra& means) : inventory(all), algebra(means) {}

  void multiply(const Matrix& matrix, bool backward, const View& in, const View& out) override {
    algebra.multiply(in, backward ? weights_of(matrix) : weights_of(matrix).transposed(), out, Update::kAdd);
  }
  View weights_of(const Matrix& matrix) {
    const size_t index = matrix.number;
    if (!weights.contains(index)) {
      weights[index] = inventory.read(index, algebra.pool);
      // A router's weights count as constant, so it is silenced. Equal scores choose the first experts.
      if (!inventory.matrices[index].site) std::ranges::fill(weights[index].values(), 0.0F);
    }
    return weights[index];
  }
  void on_products(const View& inputs, std::span<const ProductGradient> products) override {
    for (const auto& [matrix, outputs] : products) {
      const Dense& gradient = gradients[matrix->number] = Dense(matrix->rows, matrix->columns);
      algebra.multiply(outputs.transposed(), inputs, gradient, Update::kSet);
    }
  }

  const Inventory& inventory;
  const Algebra& algebra;
  std::map<size_t, Dense> weights;
  std::map<size_t, Dense> gradients;
};

void check(const Path& folder, size_t first, size_t last) {
  constexpr size_t kTokens = 150;
  const float reach = 2e-4F / static_cast<float>(last - first + 1);  // More layers curve more.
  ThreadPool pool(2);
  const Algebra algebra = {*cpu::choose_instruction_set("auto").kernels, pool};
  const ModelTensors tensors = ModelTensors::open(folder);
  LayeredModel model(tensors, DecoderConfig::load(*open_source(folder)), WeightForm::kLossless, algebra,
                     kTokens);
  const Inventory inventory(model);
  Checker checker(inventory, algebra);
  Tokens tokens(kTokens);
  for (size_t i = 0; i < kTokens; ++i) tokens[i] = static_cast<TokenId>(i * i % model.config().vocabulary);
  std::vector<Activations> start = model.embed({&tokens, 1});
  for (size_t layer = 0; layer < first; ++layer) model.advance(layer, start);
  const Dense input = random_like(start[0].hidden, 1);

  Activations& state = start[0];
  std::vector<Dense> inputs;
  const auto forward = [&]() -> View {
    inputs.clear();
    state.hidden = Dense::copy_of(input);
    for (size_t layer = first; layer <= last; ++layer) {
      inputs.push_back(Dense::copy_of(state.hidden));
      carry_on(state, model.record(layer, state, checker));
      model.discard_record();
    }
    return state.hidden;
  };
  const Dense loss = random_like(forward(), 2);
  Activations gradients;
  for (int round = 0; round < 2; ++round) {  // The first must leave nothing behind on the tape.
    gradients = {tokens, Dense::copy_of(loss)};
    for (size_t layer = last + 1; layer-- > first;) {
      state.hidden = Dense::copy_of(inputs[layer - first]);
      model.record(layer, state, checker);
      model.reverse(layer, gradients);
    }
  }

  const auto report = [&](const std::string& name, const Dense& values, const Dense& gradient) {
    const Dense direction = random_like(values, 3);
    const auto loss_after = [&](float step) {
      add_scaled(direction, step, values);
      const double total = inner_product(forward(), loss);
      add_scaled(direction, -step, values);
      return total;
    };
    fmt::print("{} {} {} {}\n", name, inner_product(gradient, direction),
               (loss_after(reach) - loss_after(-reach)) / (2 * reach),
               std::sqrt(inner_product(gradient, gradient)));
  };
  report("input", input, gradients.hidden);
  for (const auto& [index, gradient] : checker.gradients) {
    if (inventory.matrices[index].site)
      report(inventory.matrices[index].source.view.name(), checker.weights[index], gradient);
  }
}

}  // namespace
}  // namespace zubda

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "differences") {
    fmt::print("{}", zubda::testing::encoder_differences(words.at(1)).dump());
  } else if (words[0] == "gradients") {
    fmt::print("{}", zubda::testing::encoder_gradients(words.at(1), words.at(2)).dump());
  } else {
    zubda::check(words[0], std::stoul(words.at(1)), std::stoul(words.at(2)));
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
