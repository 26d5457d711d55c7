#include "compare/statistics.h"

#include <gtest/gtest.h>

#include "base/percentile.h"

namespace zubda::compare {
namespace {

TEST(Statistics, PercentilesLieBetweenValues) {
  EXPECT_DOUBLE_EQ(percentile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_DOUBLE_EQ(percentile({4, 1, 3, 2}, 0.95), 3.85);
  EXPECT_DOUBLE_EQ(percentile({7}, 0.95), 7);
}

TEST(Statistics, AMeanHasStudentsInterval) {
  // 1 to n have a standard error of sqrt((n + 1) / 12). The tables give t as 2.776 and 2.228.
  for (const auto& [count, margin] : {std::pair{5, 2.776 * 0.70711}, {11, 2.228}}) {
    std::vector<std::vector<double>> rounds;
    for (int value = 1; value <= count; ++value) rounds.push_back({static_cast<double>(value)});
    const Estimate found = estimate(rounds, &mean);
    EXPECT_DOUBLE_EQ(found.value, (count + 1) / 2.0);
    EXPECT_NEAR(found.margin.value_or(0), margin, 0.001);
  }
  EXPECT_FALSE(estimate(std::vector<std::vector<double>>{{1, 2}}, &mean).margin);
}

}  // namespace
}  // namespace zubda::compare
