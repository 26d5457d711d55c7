#include "quantize/training/gradients.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/workers.h"

namespace zubda {
namespace {

/// Turns a query's scores into its weights over the keys [begin, end), and the gradient at those weights into
/// that at the scores. The rows have room for whole panels.
void reverse_softmax(const cpu::KernelTable& kernels, float scale, float sink, size_t begin, size_t end,
                     std::span<float> scores, std::span<float> gradients) {
  const std::span<float> seen = scores.subspan(begin, end - begin);
  for (float& score : seen) score *= scale;
  const float peak = std::max(sink, std::ranges::max(seen));
  std::fill(scores.begin(), seen.begin(), peak);
  std::fill(seen.end(), scores.end(), peak);
  kernels.exponentiate(scores.data(), peak, round_up(end, kPanelRows));
  std::fill(scores.begin(), seen.begin(), 0.0F);
  std::fill(seen.end(), scores.end(), 0.0F);
  const float inverse = 1 / std::accumulate(seen.begin(), seen.end(), std::exp(sink - peak));
  for (float& weight : seen) weight *= inverse;
  const float mean = dot(seen, gradients.subspan(begin));
  for (size_t key = 0; key < scores.size(); ++key)
    gradients[key] = scale * scores[key] * (gradients[key] - mean);
}

void hide_unselected(const Selection& selection, size_t row, size_t position, std::span<float> scores) {
  if (selection.sees_all(position)) return;
  size_t next = 0;
  for (const size_t seen : selection.positions(position, cpu::row_of(selection.groups, row)))
    std::fill(&scores[std::exchange(next, seen + 1)], &scores[seen], -INFINITY);
  std::fill(scores.begin() + static_cast<ptrdiff_t>(next), scores.end(), -INFINITY);
}

}  // namespace

void reverse_norm(const float* gain, bool centred, float epsilon, std::span<float> in, std::span<float> out,
                  float* to) {
  const auto count = static_cast<float>(in.size());
  const auto centre = [&](std::span<float> values) {
    const auto mean = static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0) / count);
    for (float& value : values) value -= mean;
  };
  for (size_t i = 0; i < in.size(); ++i) out[i] *= gain[i];
  if (centred) {
    centre(in);
    centre(out);
  }
  const float scale = 1 / std::sqrt(dot(in, in) / count + epsilon);
  const float along = dot(in, out) / count * scale * scale;
  for (size_t i = 0; i < in.size(); ++i) to[i] += scale * (out[i] - in[i] * along);
}

void reverse_attention(const Algebra& algebra, const Attention& attention, std::span<const KvSpan> spans,
                       const View& queries, const View& outputs, AttentionRecord& record,
                       const View& query_gradients, bool causal,
                       const std::function<void(std::span<float>, size_t, size_t)>& add_bias) {
  constexpr size_t kQueries = 128;
  const KvLayout& layout = attention.layout;
  const size_t group = attention.query_heads / layout.heads;
  algebra.pool.run(spans.size() * layout.heads, [&](size_t task, size_t /*thread*/) {
    const KvSpan& span = spans[task / layout.heads];
    const size_t kv_head = task % layout.heads;
    const Dense all_weights(kQueries, span.rows);
    const Dense all_gradients(kQueries, span.rows);
    for (size_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      for (size_t first = 0; first < span.rows; first += kQueries) {
        const size_t count = std::min(kQueries, span.rows - first);
        const size_t seen = causal ? first + count : span.rows;
        const auto of_queries = [&](const View& rows, size_t width) {
          return rows.part(span.first_row + first, head * width, count, width);
        };
        const auto of_keys = [&](const View& rows, size_t width) {
          return rows.part(span.first_row, kv_head * width, seen, width);
        };
        const View weights = all_weights.part(0, 0, count, seen);
        const View gradients = all_gradients.part(0, 0, count, seen);
        const View keys = of_keys(record.keys, layout.key_width);
        const View results = of_queries(outputs, layout.value_width);

        algebra.multiply_here(of_queries(queries, layout.key_width), keys.transposed(), weights,
                              Update::kSet);
        algebra.multiply_here(results, of_keys(record.values, layout.value_width).transposed(), gradients,
                              Update::kSet);
        for (size_t i = 0; i < count; ++i) {
          const size_t end = causal ? first + i + 1 : seen;
          if (add_bias) add_bias(weights.row(i), head, first + i);
          hide_unselected(attention.selection, span.first_row + first + i, first + i, weights.row(i));
          reverse_softmax(algebra.kernels, attention.scale,
                          attention.sinks.empty() ? -INFINITY : cpu::floats(attention.sinks)[head],
                          attention.window == 0 ? 0 : end - std::min(end, attention.window), end,
                          weights.row(i), gradients.row(i));
        }
        algebra.multiply_here(weights.transposed(), results,
                              of_keys(record.value_gradients, layout.value_width), Update::kAdd);
        algebra.multiply_here(gradients.transposed(), of_queries(queries, layout.key_width),
                              of_keys(record.key_gradients, layout.key_width), Update::kAdd);
        algebra.multiply_here(gradients, keys, of_queries(query_gradients, layout.key_width), Update::kAdd);
      }
    }
  });
}

}  // namespace zubda
