#include <gtest/gtest.h>

#include "encoders/quantizing/trained_layer.h"
#include "encoders/quantizing/weight_rounding.h"
#include "encoders/running/scores.h"
#include "support/random_weights.h"

namespace zubda::encoders {
namespace {

TEST(FakeRounding, ItsSlopesAreThoseOfRoundingWithTheErrorHeldStill) {
  const Levels levels(4);
  for (const float value : {-3.0F, -0.61F, 0.02F, 1.3F, 2.9F}) {
    constexpr double kScale = 0.25;
    const FakeRounding rounding(value, 1 / kScale, levels);
    const double error = rounding.level - std::clamp(value / kScale, -8.0, 7.0);
    const auto smooth = [&](double x, double scale) {
      return (std::clamp(x / scale, -8.0, 7.0) + error) * scale;
    };
    EXPECT_NEAR(rounding.slope, (smooth(value + 1e-5, kScale) - smooth(value - 1e-5, kScale)) / 2e-5, 1e-4);
    EXPECT_NEAR(rounding.scale_slope, (smooth(value, kScale + 1e-5) - smooth(value, kScale - 1e-5)) / 2e-5,
                1e-4);
  }
}

TEST(Histogram, EachRuleTreatsAnOutlierInItsOwnWay) {
  std::vector<float> values = testing::normal_floats(1'000'000, 1);
  values[0] = 100;
  Histogram histogram({std::ranges::min(values), 100});
  histogram.add(values);
  const auto top = [&](RangeRule rule) {
    return histogram.grid(rule).scale * static_cast<float>(255 - histogram.grid(rule).zero);
  };
  EXPECT_NEAR(top(RangeRule::kMinMax), 100, 0.3);
  EXPECT_NEAR(top(RangeRule::kPercentile), 3.72, 0.1);
  // Where 2 (100 - top) equals a million times 2 (top + 5) / (255^2 * 12).
  EXPECT_NEAR(top(RangeRule::kLeastError), 41, 2);
}

TEST(WeightRounding, KeepsTheOutputAtTheMeanInput) {
  const std::vector<float> weights = testing::normal_floats(200, 1);
  const ChannelStatistics input = {{}, std::vector<float>(200, 1), testing::normal_floats(200, 2)};
  Node node = {.op = Op::kConvolve, .weights = Weights::holding({weights}, 1, {kFloatBits}), .bias = {0}};
  ThreadPool pool(1);
  round_convolution(node, {.channels = 200}, input, {4}, pool);
  EXPECT_GT(std::abs(node.bias[0]), 0.05);
  EXPECT_NEAR(dot(node.weights.read_all().to_floats(), input.means) + node.bias[0], dot(weights, input.means),
              1e-4);
}

TEST(Intervals, MatchPublishedExamples) {
  // Newcombe (1998), 81 of 263; and Agresti and Min (2005), worked from their formula.
  EXPECT_NEAR(share_of(81, 263).low, 0.2553, 1e-4);
  EXPECT_NEAR(share_of(81, 263).high, 0.3662, 1e-4);
  EXPECT_NEAR(paired_loss(16, 8, 86).low, -0.0188, 1e-4);
  EXPECT_NEAR(paired_loss(16, 8, 86).high, 0.2006, 1e-4);
}

}  // namespace
}  // namespace zubda::encoders
