#include <gtest/gtest.h>

#include "backend/weights.h"
#include "support/fails_with.h"

namespace zubda::testing {
namespace {

struct OneRun final : WeightSource {
  const std::byte* borrow(size_t /*run*/) override {
    ++loans;
    return bytes.data();
  }
  void give_back(size_t /*run*/) override { --loans; }

  std::array<std::byte, 64> bytes = {};
  int loans = 0;
};

TEST(PanelLoan, RefusesAFormatThatItsMatrixCannotHave) {
  OneRun source;
  const Matrix floats(&source, 0, RunLayout(DType::kBF16, 32, 64));
  for (const size_t id : {kFormatCount, static_cast<size_t>(FormatId::kQ4)}) {
    source.bytes[0] = static_cast<std::byte>(id);
    EXPECT_TRUE(fails_with([&] { PanelLoan(floats, 0).panel(); }, {"format"}));
  }
  source.bytes[0] = static_cast<std::byte>(FormatId::kExact);
  EXPECT_EQ(PanelLoan(floats, 0).panel().format, FormatId::kExact);
  EXPECT_EQ(source.loans, 0);
}

}  // namespace
}  // namespace zubda::testing
