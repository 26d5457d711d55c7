#include <gtest/gtest.h>

#include "formats/exact.h"
#include "formats/run.h"
#include "support/random_weights.h"

namespace zubda::testing {
namespace {

struct RoundTrip {
  size_t bytes = 0;
  size_t plain_bytes = 0;
  size_t packed_panels = 0;
};

/// Encodes a matrix and expects every bit back.
template <typename Value>
RoundTrip round_trip(const Format& format, const std::vector<Value>& values, size_t columns) {
  const RunLayout layout(format.type, values.size() / columns, columns);
  const auto rows_at = [&](size_t first, size_t /*count*/) {
    return reinterpret_cast<const std::byte*>(&values[first * columns]);
  };
  std::vector<Value> decoded(values.size());
  RoundTrip result;
  for (size_t run = 0; run < layout.runs(); ++run) {
    std::vector<std::byte> bytes(layout.max_run_bytes(run));
    result.plain_bytes += bytes.size();
    bytes.resize(encode_run(layout, run, format, rows_at, bytes.data()));
    result.bytes += bytes.size();
    for (size_t index = 0; index < layout.panels_in_run(run); ++index) {
      const size_t number = run * layout.panels_per_run + index;
      const Panel panel = panel_in_run(bytes.data(), index);
      const Format& stored = format_of(panel.format);
      EXPECT_TRUE(stored.fits({panel.data, std::as_const(bytes).data() + bytes.size()}, columns));
      stored.decode(panel.data, layout.panel_shape(number),
                    reinterpret_cast<std::byte*>(&decoded[number * kPanelRows * columns]));
      result.packed_panels += panel.format == FormatId::kExact ? 1 : 0;
    }
  }
  EXPECT_TRUE(decoded == values) << format.name << " " << layout.rows << " x " << columns;
  EXPECT_LE(result.bytes, result.plain_bytes);
  return result;
}

TEST(Formats, AreRegisteredUnderTheirIds) {
  for (size_t id = 0; id < kFormatCount; ++id)
    EXPECT_EQ(static_cast<size_t>(format_of(static_cast<FormatId>(id)).id), id);
}

TEST(Formats, KeepEveryShape) {
  for (const size_t rows : {1, 17, 32, 33, 70}) {
    for (const size_t columns : {1, 7, 8, 9, 63, 64, 65, 130, 200}) {
      const std::vector<uint16_t> bits = normal_bf16(rows * columns, rows + columns);
      for (const Format* format : {&kExactFormat, &kBF16Format, &kF16Format})
        round_trip(*format, bits, columns);
      round_trip(kF32Format, normal_floats(rows * columns, 1), columns);
    }
  }
}

TEST(Exact, PacksEveryPatternUnderAnyBase) {
  for (const uint16_t offset : {0x0000, 0x3D00, 0xC500, 0x4100}) {
    std::vector<uint16_t> bits = bf16_with_every_pattern(640 * 1001, offset);
    for (uint16_t& value : bits) value += offset;
    EXPECT_EQ(round_trip(kExactFormat, bits, 1001).packed_panels, 20U);
  }
}

TEST(Exact, SurvivesATileOfNothingButEscapes) {
  std::vector<uint16_t> bits = normal_bf16(32 * 2048, 1);
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = i % 2048 / 64 == 5 ? 0 : bits[i];
  EXPECT_EQ(round_trip(kExactFormat, bits, 2048).packed_panels, 1U);
}

TEST(Exact, TakesAboutElevenBits) {
  const std::vector<uint16_t> bits = normal_bf16(2048 * 1024, 2);
  EXPECT_LT(8.0 * round_trip(kExactFormat, bits, 2048).bytes / bits.size(), 11.25);
}

TEST(Exact, LeavesRandomBitsPlain) {
  std::vector<uint16_t> bits(64 * 256);
  std::ranges::generate(bits, std::mt19937(3));
  EXPECT_EQ(round_trip(kExactFormat, bits, 256).packed_panels, 0U);
}

TEST(Exact, DoesNotFitWhenCutShort) {
  const std::vector<uint16_t> bits = normal_bf16(32 * 100, 4);
  std::vector<std::byte> panel(plain_panel_bytes(DType::kBF16, 100));
  const size_t size =
      kExactFormat.encode(reinterpret_cast<const std::byte*>(bits.data()), {32, 100}, panel.data());
  for (size_t cut = 0; cut <= size; ++cut)
    ASSERT_EQ(kExactFormat.fits({panel.data(), cut}, 100), cut == size);
}

TEST(RunLayout, KeepsRunsWithinTheLimit) {
  for (const size_t columns : {1, 576, 2048, 8192, 32704}) {
    const RunLayout layout(DType::kBF16, 1'000'003, columns);
    size_t panels = 0;
    for (size_t run = 0; run < layout.runs(); ++run) {
      ASSERT_LE(layout.max_run_bytes(run), kMaxRunBytes);
      panels += layout.panels_in_run(run);
    }
    EXPECT_EQ(panels, layout.panels());
  }
}

}  // namespace
}  // namespace zubda::testing
