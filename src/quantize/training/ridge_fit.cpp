#include "quantize/training/ridge_fit.h"

#include <cmath>

namespace zubda {

void RidgeFit::add(const View& inputs, const View& targets, std::span<const float> weights) {
  const auto root_weight = [&](size_t token) { return std::sqrt(weights[token]); };
  const Dense own = scale_rows(inputs, root_weight);
  algebra_.add_products(own, products_);
  algebra_.multiply(scale_rows(targets, root_weight).transposed(), own, crossed_, Update::kAdd);
}

Dense RidgeFit::solve(float ridge) {
  const size_t size = products_.rows;
  float mean = 1e-30F;
  for (size_t i = 0; i < size; ++i) mean += products_.at(i, i) / static_cast<float>(size);
  // An input that these tokens hardly woke says nothing.
  for (size_t i = 0; i < size; ++i) products_.at(i, i) += ridge * (products_.at(i, i) + 0.1F * mean);
  algebra_.factor(products_);
  mirror_lower_triangle(products_);
  algebra_.pool.run(crossed_.rows, [&](size_t output, size_t /*thread*/) {
    const std::span<float> own = crossed_.row(output);
    for (size_t i = 0; i < size; ++i)
      own[i] = (own[i] - dot(products_.row(i).first(i), own.first(i))) / products_.at(i, i);
    for (size_t i = size; i-- > 0;)
      own[i] = (own[i] - dot(products_.row(i).subspan(i + 1), own.subspan(i + 1))) / products_.at(i, i);
  });
  return std::move(crossed_);
}

}  // namespace zubda
