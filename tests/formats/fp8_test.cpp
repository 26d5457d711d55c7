#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "formats/fp8.h"

namespace zubda {
namespace {

TEST(FP8, APanelGivesItsRowsBack) {
  const PanelShape shape = {19, 300};
  std::vector<std::byte> rows(shape.rows * dtype_bytes(DType::kScaledFP8, shape.columns));
  std::mt19937 random(8);
  std::ranges::generate(rows, [&] { return static_cast<std::byte>(random()); });
  std::vector<std::byte> panel(plain_panel_bytes(DType::kScaledFP8, shape.columns));
  EXPECT_EQ(kFP8Format.encode(rows.data(), shape, panel.data()), panel.size());
  EXPECT_TRUE(kFP8Format.fits(panel, shape.columns));
  EXPECT_FALSE(kFP8Format.fits(panel, shape.columns + kFP8BlockElements));
  std::vector<std::byte> back(rows.size());
  kFP8Format.decode(panel.data(), shape, back.data());
  EXPECT_EQ(back, rows);
}

}  // namespace
}  // namespace zubda
