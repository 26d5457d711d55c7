#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "base/float16.h"
#include "base/portable_math.h"

namespace zubda::testing {
namespace {

TEST(PortableMath, AgreesWithTheCLibrary) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (int i = 0; i < 20000; ++i) {
    const double x = uniform(random) * 700;
    ASSERT_NEAR(portable::exp(x) / std::exp(x), 1, 1e-15);
    ASSERT_NEAR(portable::log(std::exp(x)), x, 1e-15 * (1 + std::abs(x)));
    const double angle = uniform(random) * 0x1p24;
    ASSERT_NEAR(portable::sin_cos(angle).sin, std::sin(angle), 1e-15);
    ASSERT_NEAR(portable::sin_cos(angle).cos, std::cos(angle), 1e-15);
  }
  EXPECT_EQ(portable::exp(0), 1);
  EXPECT_EQ(portable::exp(-1000), 0);
}

TEST(Float16, RoundsToNearestEven) {
  EXPECT_EQ(f16_to_float(0x3C00), 1);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(0xFBFF), -65504);
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float halfway = (f16_to_float(bits) + f16_to_float(bits + 1)) / 2;
    ASSERT_EQ(float_to_f16(-f16_to_float(bits)), bits | 0x8000);
    ASSERT_EQ(float_to_f16(std::nextafter(halfway, 0.0F)), bits);
    ASSERT_EQ(float_to_f16(halfway), bits + bits % 2);
    ASSERT_EQ(float_to_f16(std::nextafter(halfway, 1e9F)), bits + 1);
  }
  EXPECT_EQ(float_to_f16(65520), 0x7C00);
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
}

}  // namespace
}  // namespace zubda::testing
