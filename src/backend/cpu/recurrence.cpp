#include "backend/cpu/recurrence.h"

#include <algorithm>

namespace zubda::cpu {
namespace {

constexpr size_t kConvolvedColumns = 128;
constexpr size_t kRecurredTokens = 64;

void convolve_columns(const KernelTable& kernels, Rows rows, const Convolution& convolution,
                      const KvSpan& span, size_t first) {
  const size_t count = std::min(kConvolvedColumns, convolution.width - first);
  const size_t history = convolution.history();
  float ring[Convolution::kMostHistory + 1][kConvolvedColumns];
  // Input 0 is the oldest of the state.
  const auto input = [&](size_t number) { return ring[number % (history + 1)]; };
  const auto in_state = [&](Buffer page, size_t row) {
    return floats(page) + row * convolution.width + first;
  };
  for (size_t row = 0; row < history; ++row) {
    span.pages[0].empty() ? std::fill_n(input(row), count, 0.0F)
                          : std::copy_n(in_state(span.pages[0], row), count, input(row));
  }
  for (size_t token = 0; token < span.rows; ++token) {
    float* values = row_of(rows, span.first_row + token) + first;
    std::copy_n(values, count, input(token + history));
    float sums[kConvolvedColumns] = {};
    if (!convolution.bias.empty()) std::copy_n(floats(convolution.bias) + first, count, sums);
    for (size_t tap = 0; tap < convolution.taps; ++tap) {
      const float* weights = floats(convolution.weights) + tap * convolution.width + first;
      const float* inputs = input(token + tap * convolution.dilation);
      for (size_t i = 0; i < count; ++i) sums[i] += weights[i] * inputs[i];
    }
    kernels.activate(convolution.activation, sums, nullptr, round_up(count, kPanelRows));
    std::copy_n(sums, count, values);
  }
  for (size_t row = 0; row < history; ++row)
    std::copy_n(input(span.rows + row), count, in_state(span.pages[1], row));
}

void recur_head(const KernelTable& kernels, const RecurrenceRows& rows, const Recurrence& recurrence,
                const KvSpan& span, size_t head) {
  const auto state_in = [&](Buffer page) {
    return floats(page) + recurrence.state_offset / sizeof(float) + head * recurrence.head_floats();
  };
  const bool is_delta_rule = recurrence.is_delta_rule();
  float* after = state_in(span.pages[1]);
  const float* before = span.pages[0].empty() ? after : state_in(span.pages[0]);
  if (span.pages[0].empty()) std::fill_n(after, recurrence.head_floats(), 0.0F);
  const size_t key = recurrence.key_head_of(head) * recurrence.key_width;
  const float skip = is_delta_rule ? 0 : floats(recurrence.skips)[head];

  for (size_t done = 0; done < span.rows; done += kRecurredTokens, before = after) {
    const size_t first = span.first_row + done;
    const size_t tokens = std::min(kRecurredTokens, span.rows - done);
    float decays[kRecurredTokens];
    float strengths[kRecurredTokens];
    for (size_t token = 0; token < tokens; ++token) {
      const RecurrenceStep step(recurrence, floats(recurrence.rates)[head],
                                row_of(rows.steps, first + token)[head] + floats(recurrence.step_bias)[head],
                                is_delta_rule ? row_of(rows.strengths, first + token) + head : nullptr);
      decays[token] = step.decay;
      strengths[token] = step.strength;
    }
    for (size_t column = 0; column < recurrence.value_width; column += kPanelRows) {
      const size_t count = std::min(kPanelRows, recurrence.value_width - column);
      const auto values_of = [&](size_t token) {
        return row_of(rows.values, first + token) + head * recurrence.value_width + column;
      };
      alignas(kCacheLineBytes) float values[kRecurredTokens][kPanelRows];
      for (size_t token = 0; token < tokens; ++token)
        std::fill(std::copy_n(values_of(token), count, values[token]), std::end(values[token]), 0.0F);
      const size_t panel = column * recurrence.key_width;
      kernels.recur[is_delta_rule ? 1 : 0]({before + panel, after + panel, recurrence.key_width, tokens,
                                            row_of(rows.queries, first) + key, row_of(rows.keys, first) + key,
                                            rows.keys.stride, decays, strengths, values[0]});
      for (size_t token = 0; token < tokens; ++token) {
        float* out = values_of(token);
        for (size_t i = 0; i < count; ++i) out[i] = values[token][i] + skip * out[i];
      }
    }
  }
}

}  // namespace

void convolve(Workers& workers, Rows rows, const Convolution& convolution, std::span<const KvSpan> spans) {
  const size_t stretches = divide_up(convolution.width, kConvolvedColumns);
  workers.for_each(stretches, (rows.count + 1) * kConvolvedColumns * convolution.taps, [&](size_t stretch) {
    for (const KvSpan& span : spans) {
      if (span.rows != 0)
        convolve_columns(workers.kernels, rows, convolution, span, stretch * kConvolvedColumns);
    }
  });
}

void recur(Workers& workers, const RecurrenceRows& rows, const Recurrence& recurrence,
           std::span<const KvSpan> spans) {
  workers.pool.run(spans.size() * recurrence.heads, [&](size_t task, size_t /*thread*/) {
    recur_head(workers.kernels, rows, recurrence, spans[task / recurrence.heads], task % recurrence.heads);
  });
}

}  // namespace zubda::cpu
