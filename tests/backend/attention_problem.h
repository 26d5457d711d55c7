#pragma once

#include <cmath>

#include "backend/harness.h"
#include "base/float16.h"
#include "support/random_weights.h"

namespace zubda::testing {

/// One sequence's queries, keys and values.
struct AttentionProblem {
  AttentionProblem(const Attention& shape, size_t count)
      : attention(shape),
        layout(shape.layout),
        tokens(count),
        queries(normal_floats(tokens * shape.query_heads * layout.key_width, 1)),
        keys(normal_floats(tokens * layout.heads * layout.key_width, 2)),
        values(normal_floats(tokens * layout.heads * layout.value_width, 3)) {
    for (size_t i = 0; layout.values_in_keys && i < values.size(); ++i)
      values[i] = keys[i / layout.value_width * layout.key_width + i % layout.value_width];
  }

  /// Tokens before `first_asking` are only stored.
  std::vector<float> run(BackendHarness& rig, size_t batch, size_t first_asking = 0) const {
    std::vector<Buffer> pages;
    const Rows all_queries = rig.upload(queries, queries.size() / tokens);
    const Rows all_keys = rig.upload(keys, keys.size() / tokens);
    const Rows all_values = rig.upload(values, values.size() / tokens);
    const Rows out = rig.rows(tokens, attention.query_heads * layout.value_width);
    for (size_t first = 0, count = 0; first < tokens; first += count) {
      count = first < first_asking ? first_asking : std::min(batch, tokens - first);
      while (pages.size() * kPagePositions < first + count) pages.push_back(rig.buffer(layout.page_bytes()));
      const KvSpan span = {0, count, first, pages};
      rig->store_kv(all_keys.slice(first, count), all_values.slice(first, count), layout, {&span, 1});
      if (first >= first_asking)
        rig->attend(all_queries.slice(first, count), attention, {&span, 1}, out.slice(first, count));
    }
    return rig.download(out.slice(first_asking, tokens - first_asking));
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

inline std::vector<AttentionProblem> attention_problems() {
  return {{{{KvType::kF16, 1, 10, 6}, 3, 0.6F}, 530},       {{{KvType::kF32, 2, 34, 40}, 2, 0.3F}, 270},
          {{{KvType::kF16, 1, 8, 8}, 2, 0.6F, 5}, 530},     {{{KvType::kF32, 1, 8, 8}, 1, 0.6F, 300}, 600},
          {{{KvType::kQ8, 2, 34, 40}, 2, 0.3F, 100}, 270},  {{{KvType::kQ8, 1, 44, 40, true}, 2, 0.3F}, 270},
          {{{KvType::kF16, 1, 44, 40, true}, 2, 0.3F}, 270}};
}

}  // namespace zubda::testing
