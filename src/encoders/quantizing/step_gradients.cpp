#include "encoders/quantizing/step_gradients.h"

#include <algorithm>
#include <cmath>

#include "quantize/training/gradients.h"

namespace zubda::encoders {
namespace {

/// Each channel's gradient goes to the first of `rows` that held the maximum.
void reverse_maximum(const StepRecord& step, size_t out_row, std::span<const size_t> rows) {
  float* __restrict left = step.out_gradient.row(out_row).data();
  const float* __restrict peaks = step.out.row(out_row).data();
  for (const size_t row : rows) {
    const float* __restrict values = step.in.row(row).data();
    float* __restrict to = step.in_gradient.row(row).data();
    for (size_t i = 0; i < step.out.columns; ++i) {
      const float taken = values[i] == peaks[i] ? left[i] : 0;
      to[i] += taken;
      left[i] -= taken;
    }
  }
}

void reverse_pool(const StepRecord& step, size_t item) {
  const Shape& in = step.in_shape;
  const Shape& out = step.node.shape;
  std::vector<size_t> rows;
  for (size_t pixel = 0; pixel < out.rows(); ++pixel) {
    const auto [top, bottom] = step.node.window.covered(pixel / out.width, in.height);
    const auto [left, right] = step.node.window.covered(pixel % out.width, in.width);
    rows.clear();
    for (size_t y = top; y < bottom; ++y) {
      for (size_t x = left; x < right; ++x) rows.push_back((item * in.height + y) * in.width + x);
    }
    const size_t out_row = item * out.rows() + pixel;
    if (step.node.op == Op::kMaxPool) {
      reverse_maximum(step, out_row, rows);
      continue;
    }
    for (const size_t row : rows)
      add_scaled(step.out_gradient.some_rows(out_row, 1), 1 / static_cast<float>(rows.size()),
                 step.in_gradient.some_rows(row, 1));
  }
}

void reverse_rotation(const StepRecord& step, size_t row, size_t place) {
  const Node& node = step.node;
  const size_t pairs = node.bias.size();
  const size_t head_dim = 2 * pairs;
  const std::vector<float> turn = turn_at(node, place);
  for (size_t head = 0; head < 3 * node.heads; ++head) {
    const size_t source = rotated_head(node, head) * head_dim;
    const View from = step.out_gradient.part(row, head * head_dim, 1, head_dim);
    const View to = step.in_gradient.part(row, source, 1, head_dim);
    if (head >= 2 * node.heads) {
      add_scaled(from, 1, to);
      continue;
    }
    cpu::turn_pairs<1>(from.data + pairs, from.data, turn.data(), turn.data() + pairs, pairs);  // Backward.
    std::vector<float> spare(&step.in.at(row, source), &step.in.at(row, source) + head_dim);
    reverse_norm(&node.gain[head / node.heads * head_dim], false, node.epsilon, spare, from.row(0), to.data);
  }
}

void reverse_attending(const Algebra& algebra, std::span<const size_t> starts, const StepRecord& step) {
  const size_t width = step.out.columns;
  const size_t head_dim = width / step.node.heads;
  const Dense spread(step.node.first_only ? step.in.rows : 0, width);
  std::vector<KvSpan> spans;
  for (size_t item = 0; item + 1 < starts.size(); ++item) {
    spans.push_back({starts[item], starts[item + 1] - starts[item], 0, {}});
    if (step.node.first_only) copy(step.out_gradient.some_rows(item, 1), spread.some_rows(starts[item], 1));
  }
  AttentionRecord record(step.in.some_columns(width, width), step.in.some_columns(2 * width, width));
  const Attention attention = {{KvType::kF32, step.node.heads, head_dim, head_dim},
                               step.node.heads,
                               1 / std::sqrt(static_cast<float>(head_dim))};
  reverse_attention(algebra, attention, spans, step.in.some_columns(0, width),
                    step.node.first_only ? spread : step.out_gradient, record,
                    step.in_gradient.some_columns(0, width), /*causal=*/false,
                    [&](std::span<float> scores, size_t head, size_t query) {
                      attention_of(step.node).bias.add_to(scores, head, query, 1 / attention.scale);
                    });
  add_scaled(record.key_gradients, 1, step.in_gradient.some_columns(width, width));
  add_scaled(record.value_gradients, 1, step.in_gradient.some_columns(2 * width, width));
}

void reverse_row(const StepRecord& step, size_t row) {
  const Node& node = step.node;
  const std::span<float> in = step.in.row(row);
  const std::span<float> out = step.out.row(row);
  const std::span<float> from = step.out_gradient.row(row);
  const std::span<float> to = step.in_gradient.row(row);
  if (node.op == Op::kNormalize) {
    std::vector<float> spare(in.begin(), in.end());
    return reverse_norm(node.gain.data(), !node.bias.empty(), node.epsilon, spare, from, to.data());
  }
  const float along = node.op == Op::kUnit ? dot(from, out) : 0;
  const float inverse = node.op == Op::kUnit ? 1 / std::max(std::sqrt(dot(in, in)), 1e-12F) : 1;
  for (size_t i = 0; i < to.size(); ++i)
    to[i] += node.op == Op::kTanh ? from[i] * (1 - out[i] * out[i]) : (from[i] - along * out[i]) * inverse;
}

void reverse_item(const StepRecord& step, size_t item, size_t first, size_t count, size_t out_first) {
  const View to = step.in_gradient.some_rows(first, count);
  switch (step.node.op) {
    case Op::kPosition:
      return add_scaled(step.out_gradient.some_rows(
                            out_first + (step.in_shape.kind == Shape::Kind::kPixels ? 1 : 0), count),
                        1, to);
    case Op::kMaxPool:
    case Op::kAveragePool: return reverse_pool(step, item);
    case Op::kRotate:
      for (size_t place = 0; place < count; ++place) reverse_rotation(step, first + place, place);
      return;
    case Op::kLast: return add_scaled(step.out_gradient.some_rows(item, 1), 1, to.some_rows(count - 1, 1));
    case Op::kFirst: return add_scaled(step.out_gradient.some_rows(item, 1), 1, to);
    case Op::kMean:
      return add_scaled({&step.out_gradient.at(item, 0), count, to.columns, 0}, 1 / static_cast<float>(count),
                        to);
    case Op::kMax:
      for (size_t row = first; row < first + count; ++row) reverse_maximum(step, item, {&row, 1});
      return;
    default:
      for (size_t row = first; row < first + count; ++row) reverse_row(step, row);
  }
}

}  // namespace

void reverse_step(const Algebra& algebra, const Batch& batch, const StepRecord& step) {
  const std::span<const size_t> starts = batch.starts(step.in_shape);
  if (step.node.op == Op::kAttend) return reverse_attending(algebra, starts, step);
  algebra.pool.run(batch.items.size(), [&](size_t item, size_t /*thread*/) {
    reverse_item(step, item, starts[item], starts[item + 1] - starts[item],
                 batch.starts(step.node.shape)[item]);
  });
}

}  // namespace zubda::encoders
