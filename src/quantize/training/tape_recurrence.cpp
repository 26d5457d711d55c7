#include <cmath>

#include "backend/cpu/workers.h"
#include "quantize/training/tape.h"

namespace zubda {
namespace {

/// The parts of RecurrenceRows, as values or as gradients.
struct RecurrenceViews {
  View queries;
  View keys;
  View values;
  View steps;
  View strengths;
};

/// to = kept * to + scale * from
void blend_into(std::span<float> to, float kept, float scale, std::span<const float> from) {
  for (size_t i = 0; i < to.size(); ++i) to[i] = kept * to[i] + scale * from[i];
}

/// One head of one whole sequence. The columns of its state do not meet, so each is run forward and back
/// alone.
class HeadReversal {
 public:
  /// `out.values` holds the gradient at the results, and gets that at the values.
  HeadReversal(const Recurrence& recurrence, const RecurrenceViews& in, const RecurrenceViews& out,
               const KvSpan& span, size_t head)
      : recurrence_(recurrence),
        in_(in),
        out_(out),
        first_(span.first_row),
        head_(head),
        states_(span.rows + 1, recurrence.key_width),
        recalled_(span.rows),
        at_decays_(span.rows),
        at_strengths_(span.rows) {
    for (size_t token = 0; token < span.rows; ++token)
      steps_.emplace_back(recurrence, of_head(recurrence.rates), step_input(token),
                          recurrence.is_delta_rule() ? &in.strengths.at(first_ + token, head) : nullptr);
  }

  void run() {
    for (size_t column = 0; column < recurrence_.value_width; ++column) {
      forward(head_ * recurrence_.value_width + column);
      backward(head_ * recurrence_.value_width + column);
    }
    for (size_t token = 0; token < steps_.size(); ++token) {
      const auto [step, decay, strength] = steps_[token];
      float at_step = at_decays_[token] * decay * of_head(recurrence_.rates);
      if (recurrence_.is_delta_rule()) {
        out_.strengths.at(first_ + token, head_) += at_strengths_[token] * strength * (1 - strength);
      } else {
        at_step += at_strengths_[token];
      }
      if (step > recurrence_.least_step && step < recurrence_.most_step)
        out_.steps.at(first_ + token, head_) += at_step / (1 + std::exp(-step_input(token)));
    }
  }

 private:
  float of_head(Buffer vector) const { return cpu::floats(vector)[head_]; }
  float step_input(size_t token) const {
    return in_.steps.at(first_ + token, head_) + of_head(recurrence_.step_bias);
  }
  std::span<float> key_part(const View& rows, size_t token) const {
    return rows.row(first_ + token)
        .subspan(recurrence_.key_head_of(head_) * recurrence_.key_width, recurrence_.key_width);
  }
  float surprise(size_t token, size_t column) const {
    return in_.values.at(first_ + token, column) - steps_[token].decay * recalled_[token];
  }

  void forward(size_t column) {
    for (size_t token = 0; token < steps_.size(); ++token) {
      const std::span<const float> key = key_part(in_.keys, token);
      if (recurrence_.is_delta_rule()) recalled_[token] = dot(key, states_.row(token));
      std::ranges::copy(states_.row(token), states_.row(token + 1).begin());
      blend_into(states_.row(token + 1), steps_[token].decay,
                 steps_[token].strength * surprise(token, column), key);
    }
  }

  void backward(size_t column) {
    const bool is_delta_rule = recurrence_.is_delta_rule();
    std::vector<float> at_state(recurrence_.key_width);
    for (size_t token = steps_.size(); token-- > 0;) {
      const auto [step, decay, strength] = steps_[token];
      const std::span<const float> key = key_part(in_.keys, token);
      float& at_value = out_.values.at(first_ + token, column);
      blend_into(key_part(out_.queries, token), 1, at_value, states_.row(token + 1));
      blend_into(at_state, 1, at_value, key_part(in_.queries, token));
      blend_into(key_part(out_.keys, token), 1, strength * surprise(token, column), at_state);
      const float at_update = dot(key, at_state);
      at_strengths_[token] += at_update * surprise(token, column);
      at_value = at_update * strength + (is_delta_rule ? 0 : at_value * of_head(recurrence_.skips));
      at_decays_[token] += dot(at_state, states_.row(token)) - at_update * strength * recalled_[token];
      const float at_recalled = is_delta_rule ? -at_update * strength * decay : 0;
      blend_into(key_part(out_.keys, token), 1, at_recalled, states_.row(token));
      blend_into(at_state, decay, at_recalled, key);
    }
  }

  const Recurrence& recurrence_;
  const RecurrenceViews& in_;
  const RecurrenceViews& out_;
  size_t first_;
  size_t head_;
  std::vector<RecurrenceStep> steps_;
  Dense states_;  ///< One column of the state, before each token and after the last.
  std::vector<float> recalled_;
  std::vector<float> at_decays_;
  std::vector<float> at_strengths_;
};

/// Calls visit(row, an earlier row, the weights that join them) within whole sequences.
void for_each_tap(const Convolution& convolution, std::span<const KvSpan> spans, const auto& visit) {
  for (const KvSpan& span : spans) {
    for (size_t tap = 0; tap < convolution.taps; ++tap) {
      const size_t back = (convolution.taps - 1 - tap) * convolution.dilation;
      for (size_t row = span.first_row + back; row < span.first_row + span.rows; ++row)
        visit(row, row - back, cpu::floats(convolution.weights) + tap * convolution.width);
    }
  }
}

void add_products(const float* weights, std::span<const float> from, std::span<float> to) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += weights[i] * from[i];
}

}  // namespace

void Tape::convolve(Rows rows, const Convolution& convolution, std::span<const KvSpan> spans) {
  if (learner_ != nullptr) {
    const auto slopes = std::make_shared<Dense>(rows.count, rows.width);
    if (!convolution.bias.empty())
      zubda::copy({cpu::floats(convolution.bias), rows.count, rows.width, 0}, *slopes);
    for_each_tap(convolution, spans, [&](size_t row, size_t earlier, const float* weights) {
      add_products(weights, values(rows).row(earlier), slopes->row(row));
    });
    algebra_.kernels.differentiate(convolution.activation, slopes->data, slopes->values().size());
    steps_.emplace_back([=, this, kept = std::vector(spans.begin(), spans.end())] {
      const Dense from = take_gradient(rows);
      algebra_.kernels.activate(Activation::kNone, from.data, slopes->data, from.values().size());
      const View to = gradient(rows);
      for_each_tap(convolution, kept, [&](size_t row, size_t earlier, const float* weights) {
        add_products(weights, from.row(row), to.row(earlier));
      });
    });
  }
  cpu_.convolve(rows, convolution, spans);
}

void Tape::recur(const RecurrenceRows& rows, const Recurrence& recurrence, std::span<const KvSpan> spans) {
  if (learner_ != nullptr) {
    const Rows strengths = recurrence.is_delta_rule() ? rows.strengths : rows.steps;
    const auto inputs = std::make_shared<std::vector<Dense>>();
    for (const Rows& part : {rows.queries, rows.keys, rows.values, rows.steps, strengths})
      inputs->push_back(Dense::copy_of(values(part)));
    steps_.emplace_back([=, this, kept = std::vector(spans.begin(), spans.end())] {
      const RecurrenceViews in = {(*inputs)[0], (*inputs)[1], (*inputs)[2], (*inputs)[3], (*inputs)[4]};
      const RecurrenceViews out = {gradient(rows.queries), gradient(rows.keys), gradient(rows.values),
                                   gradient(rows.steps), gradient(strengths)};
      // Heads that share a key add to the same gradients, so they share a thread.
      algebra_.pool.run(kept.size() * recurrence.key_heads, [&](size_t task, size_t /*thread*/) {
        for (size_t head = 0; head < recurrence.heads; ++head) {
          if (recurrence.key_head_of(head) == task % recurrence.key_heads)
            HeadReversal(recurrence, in, out, kept[task / recurrence.key_heads], head).run();
        }
      });
    });
  }
  cpu_.recur(rows, recurrence, spans);
}

}  // namespace zubda
