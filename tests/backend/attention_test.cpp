#include <cmath>

#include "backend/rig.h"
#include "base/float16.h"
#include "support/random_weights.h"

namespace zubda::testing {
namespace {

/// One sequence's queries, keys and values.
struct Problem {
  Problem(const Attention& shape, size_t count)
      : attention(shape),
        layout(shape.layout),
        tokens(count),
        queries(normal_floats(tokens * shape.query_heads * layout.key_width, 1)),
        keys(normal_floats(tokens * layout.heads * layout.key_width, 2)),
        values(normal_floats(tokens * layout.heads * layout.value_width, 3)) {
    for (size_t i = 0; layout.values_in_keys && i < values.size(); ++i)
      values[i] = keys[i / layout.value_width * layout.key_width + i % layout.value_width];
  }

  std::vector<float> run(Rig& rig, size_t batch) const {
    std::vector<Buffer> pages;
    const Rows all_queries = rig.upload(queries, queries.size() / tokens);
    const Rows all_keys = rig.upload(keys, keys.size() / tokens);
    const Rows all_values = rig.upload(values, values.size() / tokens);
    const Rows out = rig.rows(tokens, attention.query_heads * layout.value_width);
    for (size_t first = 0; first < tokens; first += batch) {
      const size_t count = std::min(batch, tokens - first);
      while (pages.size() * kPagePositions < first + count) pages.push_back(rig.buffer(layout.page_bytes()));
      const KvSpan span = {0, count, first, pages};
      rig->store_kv(all_keys.slice(first, count), all_values.slice(first, count), layout, {&span, 1});
      rig->attend(all_queries.slice(first, count), attention, {&span, 1}, out.slice(first, count));
    }
    return rig.download(out);
  }

  /// Value `index` of the `row`th stretch of `width`, as the cache keeps it.
  double stored(const std::vector<float>& all, size_t row, size_t width, size_t index) const {
    const float value = all[row * width + index];
    if (layout.type != KvType::kQ8)
      return layout.type == KvType::kF16 ? f16_to_float(float_to_f16(value)) : value;
    float peak = 0;
    for (size_t i = 0; i < width; ++i) peak = std::max(peak, std::abs(all[row * width + i]));
    return std::nearbyint(value * (127 / peak)) * (peak / 127);
  }

  /// By the definition, in doubles.
  std::vector<double> expected(size_t token, size_t head) const {
    const size_t kv_head = head / (attention.query_heads / layout.heads);
    std::vector<double> sums(layout.value_width);
    double mass = 0;
    for (size_t other = attention.window == 0 ? 0 : token - std::min(token, attention.window - 1);
         other <= token; ++other) {
      double score = 0;
      for (size_t i = 0; i < layout.key_width; ++i) {
        score += queries[(token * attention.query_heads + head) * layout.key_width + i] *
                 stored(keys, other * layout.heads + kv_head, layout.key_width, i);
      }
      const double weight = std::exp(score * attention.scale);
      mass += weight;
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i] += weight * stored(layout.values_in_keys ? keys : values, other * layout.heads + kv_head,
                                   layout.values_in_keys ? layout.key_width : sums.size(), i);
    }
    for (double& sum : sums) sum /= mass;
    return sums;
  }

  Attention attention;
  KvLayout layout;
  size_t tokens;
  std::vector<float> queries;
  std::vector<float> keys;
  std::vector<float> values;
};

TEST_P(EachSet, AttentionIsRightAndTheSameInAnyBatch) {
  const Problem problems[] = {
      {{{KvType::kF16, 1, 10, 6}, 3, 0.6F}, 530},       {{{KvType::kF32, 2, 34, 40}, 2, 0.3F}, 270},
      {{{KvType::kF16, 1, 8, 8}, 2, 0.6F, 5}, 530},     {{{KvType::kF32, 1, 8, 8}, 1, 0.6F, 300}, 600},
      {{{KvType::kQ8, 2, 34, 40}, 2, 0.3F, 100}, 270},  {{{KvType::kQ8, 1, 44, 40, true}, 2, 0.3F}, 270},
      {{{KvType::kF16, 1, 44, 40, true}, 2, 0.3F}, 270}};
  for (const Problem& problem : problems) {
    const std::vector<float> whole = problem.run(portable, problem.tokens);
    for (const size_t batch : {1, 7, 600})
      EXPECT_TRUE(same_bits(problem.run(rig, batch), whole)) << "batch " << batch;
    for (size_t row = 0; row < problem.tokens * problem.attention.query_heads; row += 5) {
      const std::vector<double> expected =
          problem.expected(row / problem.attention.query_heads, row % problem.attention.query_heads);
      for (size_t i = 0; i < expected.size(); ++i)
        ASSERT_NEAR(whole[row * expected.size() + i], expected[i], 1e-5) << row;
    }
  }
}

TEST_P(EachSet, ALaterTokenCannotSpoilAnEarlierOne) {
  Problem problem({{KvType::kF16, 1, 8, 8}, 2, 1}, 10);
  const std::vector<float> clean = problem.run(rig, 10);
  problem.keys.back() = NAN;
  problem.values.back() = 1e6F;  // Infinite as F16.
  const std::vector<float> spoilt = problem.run(rig, 10);
  EXPECT_TRUE(same_bits(std::span(spoilt).first(9 * 16), std::span(clean).first(9 * 16)));
  EXPECT_TRUE(std::isnan(spoilt.back()));
}

TEST_P(EachSet, RoundsToF16LikeTheScalarCode) {
  std::vector<float> in;
  for (uint32_t high = 0; high < 0x7F800; high += 3) {
    for (const uint32_t low : {0x000, 0x001, 0xFFF})
      in.push_back(std::bit_cast<float>(high << 31 | high << 12 | low));
  }
  in.resize(round_up(in.size(), kPanelRows));
  std::vector<uint16_t> out(in.size());
  GetParam().kernels->to_f16(in.data(), in.size(), out.data());
  for (size_t i = 0; i < in.size(); ++i) ASSERT_EQ(out[i], float_to_f16(in[i])) << in[i];
}

}  // namespace
}  // namespace zubda::testing
