#include "encoders/operators/full_attention.h"

#include <algorithm>
#include <cmath>

namespace zubda::cpu {
namespace {

constexpr size_t kQueries = 24;

/// One head of one sequence, with its keys and values laid out as panels.
class Head {
 public:
  Head(const EncoderKernels& kernels, size_t width, size_t tokens, float* scratch)
      : kernels_(kernels),
        width_(width),
        tokens_(tokens),
        all_tokens_(round_up(tokens, kMostPanelChannels)),
        all_width_(round_up(width, kMostPanelChannels)),
        keys_(scratch),
        values_(keys_ + all_tokens_ * width),
        scores_(values_ + tokens * all_width_),
        mixed_(scores_ + kQueries * all_tokens_),
        sums_(mixed_ + kQueries * all_width_) {}

  void pack(const float* keys, const float* values, size_t stride) const {
    const size_t channels = kernels_.panel_channels;
    for (size_t first = 0; first < tokens_; first += channels) {
      const size_t count = std::min(channels, tokens_ - first);
      float* panel = keys_ + first * width_;
      if (count < channels) std::fill_n(panel, channels * width_, 0.0F);
      for (size_t token = 0; token < count; ++token) {
        const float* key = keys + (first + token) * stride;
        for (size_t i = 0; i < width_; ++i) panel[i * channels + token] = key[i];
      }
    }
    for (size_t first = 0; first < width_; first += channels) {
      const size_t count = std::min(channels, width_ - first);
      for (size_t token = 0; token < tokens_; ++token) {
        float* to = values_ + first * tokens_ + token * channels;
        std::fill(std::copy_n(values + token * stride + first, count, to), to + channels, 0.0F);
      }
    }
  }

  void attend(const float* queries, size_t stride, size_t count,
              FunctionRef<void(size_t row, std::span<float> scores)> adjust, float* out,
              size_t out_stride) const {
    multiply(queries, stride, count, width_, keys_, tokens_, scores_, all_tokens_);
    const float scale = 1 / std::sqrt(static_cast<float>(width_));
    float masses[kQueries];
    for (size_t row = 0; row < count; ++row) {
      adjust(row, {scores_ + row * all_tokens_, tokens_});
      masses[row] = kernels_.soften(scores_ + row * all_tokens_, tokens_, scale);
    }
    multiply(scores_, all_tokens_, count, tokens_, values_, width_, mixed_, all_width_);
    for (size_t row = 0; row < count; ++row) {
      const float share = 1 / masses[row];
      for (size_t i = 0; i < width_; ++i) out[row * out_stride + i] = mixed_[row * all_width_ + i] * share;
    }
  }

 private:
  void multiply(const float* in, size_t stride, size_t count, size_t depth, const float* panels,
                size_t columns, float* out, size_t out_stride) const {
    constexpr size_t kStart = 0;
    const std::byte* rows[kQueries];
    for (size_t row = 0; row < count; ++row)
      rows[row] = reinterpret_cast<const std::byte*>(in + row * stride);
    for (size_t first = 0; first < columns; first += kernels_.panel_channels) {
      const auto* panel = reinterpret_cast<const std::byte*>(panels + first * depth);
      kernels_.multiply_floats(
          {rows,
           nullptr,
           count,
           &kStart,
           1,
           depth,
           std::min(kernels_.panel_channels, round_up(columns - first, kChannelMultiple)),
           panel,
           nullptr,
           panel,
           {},
           Activation::kNone,
           {reinterpret_cast<std::byte*>(out + first), out_stride},
           sums_});
    }
  }

  const EncoderKernels& kernels_;
  size_t width_;
  size_t tokens_;
  size_t all_tokens_;
  size_t all_width_;
  float* keys_;    ///< [panel of tokens][width][token]
  float* values_;  ///< [panel of the width][token][its part of the width]
  float* scores_;  ///< [query][all tokens]
  float* mixed_;   ///< [query][all width]
  float* sums_;
};

}  // namespace

void DistanceBias::add_to(std::span<float> scores, size_t head, size_t query, float factor) const {
  if (table.empty()) return;
  const size_t side = reach();
  const float* own = &table[head * (2 * side + 1)];
  const size_t begin = query - std::min(query, side);
  const size_t end = std::min(scores.size(), query + side);
  for (size_t key = 0; key < begin; ++key) scores[key] += own[0] * factor;
  for (size_t key = begin; key < end; ++key) scores[key] += own[key + side - query] * factor;
  for (size_t key = end; key < scores.size(); ++key) scores[key] += own[2 * side] * factor;
}

size_t attention_bytes(const FullAttention& attention, size_t tokens) {
  const size_t all_tokens = round_up(tokens, kMostPanelChannels);
  const size_t all_width = round_up(attention.head_dim, kMostPanelChannels);
  return sizeof(float) *
         (2 * all_tokens * all_width + kQueries * (all_tokens + all_width + kMostPanelChannels));
}

void attend_fully(Workers& workers, const FullAttention& attention, std::span<const size_t> starts,
                  const EncoderRows& in, const EncoderRows& out) {
  const size_t channels = attention.heads * attention.head_dim;
  workers.pool.run((starts.size() - 1) * attention.heads, [&](size_t task, size_t thread) {
    const size_t sequence = task / attention.heads;
    const size_t offset = task % attention.heads * attention.head_dim;
    const size_t tokens = starts[sequence + 1] - starts[sequence];
    const Head head(
        workers.kernels.encoders, attention.head_dim, tokens,
        workers.own_scratch[thread].at_least<float>(attention_bytes(attention, tokens) / sizeof(float)));
    const float* queries = floats_at(in, starts[sequence]) + offset;
    head.pack(queries + channels, queries + 2 * channels, in.stride);
    const size_t count = attention.first_only ? 1 : tokens;
    float* to = floats_at(out, attention.first_only ? sequence : starts[sequence]);
    for (size_t first = 0; first < count; first += kQueries) {
      const auto add_bias = [&](size_t row, std::span<float> scores) {
        attention.bias.add_to(scores, task % attention.heads, first + row,
                              std::sqrt(static_cast<float>(attention.head_dim)));
      };
      head.attend(queries + first * in.stride, in.stride, std::min(kQueries, count - first), add_bias,
                  to + first * out.stride + offset, out.stride);
    }
    for (size_t row = 0; offset == 0 && row < count; ++row)
      std::fill_n(to + row * out.stride + channels, out.stride - channels, 0.0F);
  });
}

}  // namespace zubda::cpu
