// quantize_driver FOLDER LAYER  prints, for each matrix of a layer and for its input, the slope of a random
// loss along a random direction: by the backward pass, and by central differences.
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

  View weights_of(const Matrix& matrix) override {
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

void check(const Path& folder, size_t layer) {
  constexpr size_t kTokens = 150;
  constexpr float kStep = 2e-4F;
  ThreadPool pool(2);
  const Algebra algebra = {*cpu::choose_instruction_set("auto").kernels, pool};
  const ModelTensors tensors = ModelTensors::open(folder);
  LayeredModel model(tensors, DecoderConfig::load(*open_source(folder)), WeightForm::kLossless, algebra,
                     kTokens);
  const Inventory inventory(model, pool);
  Checker checker(inventory, algebra);
  const Dense input = random_like(Dense(kTokens, model.config().hidden), 1);
  const Dense loss = random_like(input, 2);
  model.record(layer, input, checker);
  const Dense at_input = model.reverse(loss);

  const auto report = [&](const std::string& name, const Dense& values, const Dense& gradient) {
    const Dense direction = random_like(values, 3);
    const auto loss_after = [&](float step) {
      add_scaled(direction, step, values);
      const double total = inner_product(model.record(layer, input, checker), loss);
      model.discard_record();
      add_scaled(direction, -step, values);
      return total;
    };
    fmt::print("{} {} {} {}\n", name, inner_product(gradient, direction),
               (loss_after(kStep) - loss_after(-kStep)) / (2 * kStep),
               std::sqrt(inner_product(gradient, gradient)));
  };
  report("input", input, at_input);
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
    zubda::check(words[0], std::stoul(words.at(1)));
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
