#include <cmath>

#include "backend/rig.h"
#include "base/float16.h"
#include "formats/exact.h"
#include "support/random_weights.h"

namespace zubda::testing {

INSTANTIATE_TEST_SUITE_P(Kernels, EachSet, ::testing::ValuesIn(runnable_sets()), name_of_set);

namespace {

template <typename Value>
std::vector<float> widened(DType type, const std::vector<Value>& values) {
  std::vector<float> floats(values.size());
  widen_to_float(type, std::as_bytes(std::span(values)), floats.data());
  return floats;
}

/// The contract: one chain of fused multiply-adds over the columns, in order.
std::vector<float> product(const std::vector<float>& weights, const std::vector<float>& in, size_t columns) {
  std::vector<float> out;
  for (size_t token = 0; token < in.size(); token += columns) {
    for (size_t row = 0; row < weights.size(); row += columns) {
      float sum = 0;
      for (size_t column = 0; column < columns; ++column)
        sum = std::fma(weights[row + column], in[token + column], sum);
      out.push_back(sum);
    }
  }
  return out;
}

TEST_P(EachSet, ProductsFollowTheContractAtAnyShape) {
  const std::pair<size_t, size_t> shapes[] = {{1, 1}, {17, 65}, {33, 192}, {70, 451}};
  for (const auto& [rows, columns] : shapes) {
    const std::vector<uint16_t> bits = normal_bf16(rows * columns, rows);
    const std::vector<float> floats = normal_floats(rows * columns, columns);
    for (const size_t tokens : {1, 2, 3, 4, 7, 8, 9, 25, 50}) {
      const std::vector<float> in = normal_floats(tokens * columns, tokens);
      for (const Format* format : {&kExactFormat, &kBF16Format, &kF16Format}) {
        EXPECT_TRUE(same_bits(rig.product(rig.matrix(*format, bits, columns), in),
                              product(widened(format->type, bits), in, columns)))
            << format->name << " " << rows << " x " << columns << ", " << tokens << " tokens";
      }
      EXPECT_TRUE(
          same_bits(rig.product(rig.matrix(kF32Format, floats, columns), in), product(floats, in, columns)));
    }
  }
}

TEST_P(EachSet, LongInputsAndTallMatricesAreSplitWithoutATrace) {
  const std::vector<uint16_t> bits = normal_bf16(6201 * 9, 1);
  const std::vector<float> in = normal_floats(271 * 9, 2);
  EXPECT_TRUE(same_bits(rig.product(rig.matrix(kExactFormat, bits, 9), in),
                        product(widened(DType::kBF16, bits), in, 9)));
}

TEST_P(EachSet, AStreamedPanelIsBorrowedOnceForAnyNumberOfTokens) {
  const std::vector<uint16_t> bits = normal_bf16(170 * 9, 1);
  const std::vector<float> in = normal_floats(600 * 9, 2);
  rig.streams = true;
  EXPECT_TRUE(same_bits(rig.product(rig.matrix(kExactFormat, bits, 9), in),
                        product(widened(DType::kBF16, bits), in, 9)));
  EXPECT_EQ(rig.borrows, 6U);
}

TEST_P(EachSet, TheOrderOfSummationIsTheColumns) {
  // Row r is r ones, 2^25, ones, -2^25, then r ones. In order, the middle ones are lost and nothing else is.
  constexpr size_t kColumns = 600;
  std::vector<uint16_t> bits;
  std::vector<float> expected;
  for (size_t row = 0; row < 64; ++row) {
    std::vector<uint16_t> values(kColumns, cut_to_bf16(1));
    values[4 * row] = cut_to_bf16(0x1p25F);
    values[kColumns - 1 - row] = cut_to_bf16(-0x1p25F);
    bits.insert(bits.end(), values.begin(), values.end());
    expected.push_back(static_cast<float>(5 * row));
  }
  for (const Format* format : {&kExactFormat, &kBF16Format}) {
    for (const size_t tokens : {1, 2, 5, 30}) {
      const std::vector<float> out =
          rig.product(rig.matrix(*format, bits, kColumns), std::vector<float>(tokens * kColumns, 1));
      for (size_t token = 0; token < tokens; ++token)
        EXPECT_TRUE(same_bits(std::span(out).subspan(64 * token, 64), expected));
    }
  }
}

TEST_P(EachSet, ProductsAreRoundedOnce) {
  // Each sum is just off a tie between two floats, by less than a double can hold; the last is subnormal.
  const std::vector<float> weights = {1 + 0x1p-23F, 0x1p-24F + 0x1p-47F, 0x1p-130F + 0x1p-149F, 0x1p-140F};
  for (const float x : {1 - 0x1p-23F, 0x1p-10F - 0x1p-34F}) {
    const std::vector<float> in = {1, x};
    EXPECT_TRUE(same_bits(rig.product(rig.matrix(kF32Format, weights, 2), in), product(weights, in, 2)));
  }
}

TEST_P(EachSet, EveryPatternIsDecoded) {
  const std::vector<uint16_t> bits = bf16_with_every_pattern(530 * 1001, 5);
  std::vector<int32_t> ids(530);
  std::iota(ids.begin(), ids.end(), 0);
  for (const Format* format : {&kExactFormat, &kBF16Format}) {
    const Matrix table = rig.matrix(*format, bits, 1001);
    ASSERT_EQ(PanelLoan(table, 0).panel().format, format->id);
    const Rows out = rig.rows(ids.size(), 1001);
    rig->embed(table, ids, 1, out);
    EXPECT_TRUE(same_bits(rig.download(out), widened(DType::kBF16, bits)));
  }
}

TEST_P(EachSet, ProjectionsShareAPassAndAddBiasesAndResiduals) {
  const std::vector<float> first = normal_floats(40 * 50, 1);
  const std::vector<float> second = normal_floats(70 * 50, 2);
  const std::vector<float> in = normal_floats(5 * 50, 3);
  const std::vector<float> bias = normal_floats(70, 4);
  std::vector<float> expected = normal_floats(5 * 70, 5);
  const Linear linears[] = {{rig.matrix(kF32Format, first, 50), {}},
                            {rig.matrix(kF32Format, second, 50), rig.upload(bias, 70).buffer}};
  const Projection projections[] = {{&linears[0], rig.rows(5, 40)},
                                    {&linears[1], rig.upload(expected, 70), true}};
  const ProjectionGroup group = {rig.upload(in, 50), projections};
  rig->project({&group, 1});
  const std::vector<float> plain = product(second, in, 50);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] += plain[i] + bias[i % 70];
  EXPECT_TRUE(same_bits(rig.download(projections[0].out), product(first, in, 50)));
  EXPECT_TRUE(same_bits(rig.download(projections[1].out), expected));
}

TEST_P(EachSet, GroupsTakeTheirOwnRowsAndWriteOnlyTheirOwnColumns) {
  const std::vector<uint16_t> bits = normal_bf16(45 * 70, 1);
  const std::vector<float> in = normal_floats(300 * 70, 2);
  const std::vector<float> whole = product(widened(DType::kBF16, bits), in, 70);
  const Linear lower = {rig.matrix(kExactFormat, bits, 70).slice(32, 13), {}};
  std::vector<uint32_t> many(280);
  std::iota(many.rbegin(), many.rend(), 9);
  const std::vector<uint32_t> picks[] = {{7}, {299, 3}, many, {5, 5, 0, 8}};
  const Rows out = rig.upload(std::vector<float>(280 * 52), 52);
  Projection projections[4];
  ProjectionGroup groups[4];
  std::vector<float> expected(280 * 52);
  for (size_t i = 0; i < 4; ++i) {
    projections[i] = {&lower, out.columns(13 * i, 13)};
    groups[i] = {rig.upload(in, 70), {&projections[i], 1}, picks[i]};
    for (size_t row = 0; row < picks[i].size(); ++row)
      std::copy_n(&whole[picks[i][row] * 45 + 32], 13, &expected[row * 52 + 13 * i]);
  }
  rig->project(groups);
  EXPECT_TRUE(same_bits(rig.download(out), expected));
}

TEST_P(EachSet, ActivationsFollowTheirDefinitions) {
  std::vector<float> gates = normal_floats(3000, 1, 6);
  gates.insert(gates.end(), {0, -0.0F, 87.5F, -87.5F, 88.5F, -88.5F, 1e6F, -1e6F});
  const std::pair<Activation, double (*)(double)> definitions[] = {
      {Activation::kSilu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Activation::kGelu, [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }},
      {Activation::kGeluTanh,
       [](double x) { return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; }},
      {Activation::kRelu, [](double x) { return std::max(x, 0.0); }}};
  for (const auto& definition : definitions) {
    const auto run = [&](Rig& on) {
      const Linear gate = {on.matrix(kF32Format, gates, 1), {}};
      const Linear up = {on.matrix(kF32Format, std::vector<float>(gates.size(), 2), 1), {}};
      const Rows out = on.rows(1, gates.size());
      on.project(on.upload(std::vector<float>{1}, 1),
                 {.linear = &gate, .out = out, .activation = definition.first, .factor = &up});
      return on.download(out);
    };
    const std::vector<float> out = run(rig);
    EXPECT_TRUE(same_bits(out, run(portable)));
    for (size_t i = 0; i < gates.size(); ++i)
      ASSERT_NEAR(out[i], 2 * definition.second(gates[i]), 1e-6 * std::abs(gates[i])) << gates[i];
  }
}

TEST_P(EachSet, NormsIgnorePadding) {
  for (const size_t width : {1, 31, 32, 100, 960}) {
    const std::vector<float> in = normal_floats(width, width, 30);
    const std::vector<float> gain = normal_floats(width, 2);
    const auto run = [&](Rig& on) {
      const Rows out = on.rows(1, width);
      on->normalize(on.upload(in, width), {on.upload(gain, width).buffer, {}, width, 0.5F}, out);
      return on.download(out);
    };
    const std::vector<float> out = run(rig);
    EXPECT_TRUE(same_bits(out, run(portable)));
    const double root = std::sqrt(std::inner_product(in.begin(), in.end(), in.begin(), 0.0) / width + 0.5);
    for (size_t i = 0; i < width; ++i) ASSERT_NEAR(out[i], in[i] / root * gain[i], 5e-6);
  }
}

}  // namespace
}  // namespace zubda::testing
