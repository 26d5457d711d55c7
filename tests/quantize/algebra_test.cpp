#include "quantize/training/algebra.h"

#include <gtest/gtest.h>

#include "backend/cpu/instruction_sets.h"
#include "support/random_weights.h"

namespace zubda::testing {
namespace {

Dense random_matrix(size_t rows, size_t columns) {
  std::vector<float> values = normal_floats(rows * columns, rows);
  return Dense::copy_of({values.data(), rows, columns, columns});
}

TEST(Algebra, MultipliesAnyShapeEitherWayRound) {
  ThreadPool pool(3);
  const Algebra algebra = {*cpu::choose_instruction_set("auto").kernels, pool};
  const Dense a = random_matrix(270, 201);
  const Dense b = random_matrix(201, 421);
  const Dense a_turned = Dense::copy_of(a.transposed());
  const Dense b_turned = Dense::copy_of(b.transposed());
  const Dense c(a.rows, b.columns);
  algebra.multiply(a, b, c, Update::kSet);
  for (size_t at = 0; at < c.rows * c.columns; at += 97) {
    ASSERT_NEAR(c.at(at / c.columns, at % c.columns),
                dot(a.row(at / c.columns), b_turned.row(at % c.columns)), 1e-4);
  }
  algebra.multiply_here(a_turned.transposed(), b_turned.transposed(), c, Update::kSubtract);
  EXPECT_EQ(std::ranges::count(c.values(), 0.0F), std::ssize(c.values()));
}

TEST(Algebra, RoundedProductsAreNearAndTheSameOnEveryInstructionSet) {
  ThreadPool pool(3);
  const Dense x = random_matrix(600, 301);
  const std::vector<float> factors = normal_floats(x.rows, 5);
  const auto summed = [&](const char* instructions) {
    Dense sums(x.columns, x.columns);
    Algebra{*cpu::choose_instruction_set(instructions).kernels, pool}.add_rounded_products(x, factors, sums);
    return sums;
  };
  const Dense sums = summed("auto");
  EXPECT_TRUE(std::ranges::equal(sums.values(), summed("portable").values()));
  const Dense columns = Dense::copy_of(scale_rows(x, [&](size_t row) { return factors[row]; }).transposed());
  for (size_t row = 0; row < sums.rows; ++row) {
    for (size_t column = 0; column <= row; ++column)
      ASSERT_NEAR(sums.at(row, column), dot(columns.row(row), columns.row(column)), 2);  // Of about 600.
  }
}

TEST(Algebra, FactorsWhatItSummed) {
  ThreadPool pool(2);
  const Algebra algebra = {*cpu::choose_instruction_set("auto").kernels, pool};
  const Dense x = random_matrix(400, 300);
  const Dense columns = Dense::copy_of(x.transposed());
  const Dense sums(300, 300);
  algebra.add_products(x, sums);
  algebra.factor(sums);
  for (size_t row = 0; row < sums.rows; row += 7) {
    for (size_t column = 0; column <= row; ++column) {
      ASSERT_NEAR(dot(sums.row(row).first(column + 1), sums.row(column)),
                  dot(columns.row(row), columns.row(column)), 2e-3);
    }
  }
}

}  // namespace
}  // namespace zubda::testing
