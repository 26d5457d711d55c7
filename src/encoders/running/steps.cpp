#include "encoders/running/steps.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/portable_math.h"

namespace zubda::encoders {
namespace {

using cpu::EncoderRows;
using cpu::floats_at;

struct Step {
  /// body(row, its floats in the output) fills the channels.
  void each_row(FunctionRef<void(size_t, float*)> body) const {
    workers.for_each(batch.rows(node.shape), out.stride, [&](size_t row) {
      body(row, floats_at(out, row));
      std::fill(floats_at(out, row) + node.shape.channels, floats_at(out, row + 1), 0.0F);
    });
  }

  /// The item of a row of the output, and its place there.
  std::pair<size_t, size_t> place_of(size_t row) const {
    const std::span<const size_t> starts = batch.starts(node.shape);
    const size_t item = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
    return {item, row - starts[item]};
  }

  void read_pixels() const {
    using Pixel = float __attribute__((vector_size(16)));
    const Shape& shape = node.shape;
    const Pixel gain = {node.gain[0], node.gain[1], node.gain[2]};
    const Pixel bias = {node.bias[0], node.bias[1], node.bias[2]};
    workers.for_each(batch.items.size() * shape.height, 4 * shape.width, [&](size_t line) {
      const uint8_t* from = &batch.items[line / shape.height].pixels[line % shape.height * 3 * shape.width];
      float* to = floats_at(out, line * shape.width);
      for (size_t x = 0; x < shape.width; ++x, from += 3, to += 4) {
        using Whole = int32_t __attribute__((vector_size(16)));
        store(to, __builtin_convertvector(Whole{from[0], from[1], from[2]}, Pixel) * gain + bias);
      }
    });
  }

  void look_up() const {
    each_row([&](size_t row, float* to) {
      const auto [item, place] = place_of(row);
      std::ranges::copy(
          node.weights.read(node.op == Op::kEmbed ? batch.items[item].ids[place] : place, 1).to_floats(), to);
      const size_t added = in_shape.kind == Shape::Kind::kPixels ? 1 : 0;
      if (node.op == Op::kEmbed || place < added) return;
      const float* from = floats_at(in, batch.starts(in_shape)[item] + place - added);
      for (size_t i = 0; i < node.shape.channels; ++i) to[i] += from[i];
      if (place < batch.items[item].second_type) return;
      for (size_t i = 0; i < node.bias.size(); ++i) to[i] += node.bias[i];
    });
  }

  template <typename Value>
  void max_pool() const {
    const Shape& shape = node.shape;
    const Window window = node.window;
    const auto within = [&](size_t place, size_t size) {
      const size_t first = place * window.step;
      return std::pair(first - std::min(first, window.padding),
                       std::min(size, first + window.size - window.padding));
    };
    workers.for_each(batch.items.size() * shape.height, shape.width * shape.stride,
                     [&, stride = shape.stride](size_t line) {
                       const auto [top, bottom] = within(line % shape.height, in_shape.height);
                       for (size_t x = 0; x < shape.width; ++x) {
                         const auto [left, right] = within(x, in_shape.width);
                         auto* __restrict to = reinterpret_cast<Value*>(row_at(out, line * shape.width + x));
                         std::fill_n(to, stride, std::numeric_limits<Value>::lowest());
                         for (size_t y = top; y < bottom; ++y) {
                           const auto* __restrict from = reinterpret_cast<const Value*>(row_at(
                               in, (line / shape.height * in_shape.height + y) * in_shape.width + left));
                           for (size_t column = left; column < right; ++column, from += stride) {
                             for (size_t i = 0, end = stride; i < end; ++i)
                               to[i] = from[i] > to[i] ? from[i] : to[i];
                           }
                         }
                       }
                     });
  }

  void pool() const {
    const std::span<const size_t> starts = batch.starts(in_shape);
    const size_t width = node.shape.channels;
    each_row([&](size_t item, float* to) {
      std::copy_n(floats_at(in, starts[item]), width, to);
      if (node.op == Op::kFirst) return;
      for (size_t row = starts[item] + 1; row < starts[item + 1]; ++row) {
        const float* from = floats_at(in, row);
        for (size_t i = 0; i < width; ++i)
          to[i] = node.op == Op::kMean ? to[i] + from[i] : std::max(to[i], from[i]);
      }
      for (size_t i = 0; node.op == Op::kMean && i < width; ++i)
        to[i] /= static_cast<float>(starts[item + 1] - starts[item]);
    });
  }

  void round() const {
    std::vector<float> factors = node.factors;
    factors.resize(factors.empty() ? 0 : out.stride);
    // A picture's rows are short, so its lines are taken whole.
    const size_t together = factors.empty() ? node.shape.width : 1;
    const size_t count = together * out.stride;
    workers.for_each(batch.rows(node.shape) / together, count, [&](size_t run) {
      const float* from = floats_at(in, run * together);
      std::byte* to = row_at(out, run * together);
      if (out.coded)
        return workers.kernels.encoders.round(from, factors.empty() ? nullptr : factors.data(), count,
                                              out.grid, reinterpret_cast<uint8_t*>(to));
      for (size_t i = 0; i < count; ++i)
        reinterpret_cast<float*>(to)[i] = factors.empty() ? from[i] : from[i] * factors[i];
    });
  }

  void map_row(const float* from, float* to) const {
    const size_t width = node.shape.channels;
    if (node.op == Op::kNormalize)
      return workers.kernels.normalize(from, node.gain.data(), node.bias.data(), node.epsilon, width, to);
    if (node.op == Op::kTanh) {
      for (size_t i = 0; i < width; ++i)
        to[i] = static_cast<float>(1 - 2 / (portable::exp(2.0 * std::clamp(from[i], -20.0F, 20.0F)) + 1));
      return;
    }
    double squares = 0;
    for (size_t i = 0; i < width; ++i) squares += static_cast<double>(from[i]) * from[i];
    for (size_t i = 0; i < width; ++i)
      to[i] = static_cast<float>(from[i] / std::max(std::sqrt(squares), 1e-12));
  }

  cpu::Workers& workers;
  const Batch& batch;
  const Node& node;
  const Shape& in_shape;
  const EncoderRows& in;
  const EncoderRows& out;
};

}  // namespace

Batch::Batch(const Graph& graph, std::span<const Item> all_items) : items(all_items) {
  for (const Node& node : graph.nodes) {
    std::vector<size_t>& starts = even_starts_[node.shape.rows()];
    while (starts.size() <= items.size()) starts.push_back(starts.size() * node.shape.rows());
  }
  if (graph.takes_images()) return;
  token_starts_ = {0};
  for (const Item& item : items) token_starts_.push_back(token_starts_.back() + item.ids.size());
}

std::span<const size_t> Batch::starts(const Shape& shape) const {
  return shape.kind == Shape::Kind::kTokens && !token_starts_.empty() ? token_starts_
                                                                      : even_starts_.at(shape.rows());
}

void run_step(cpu::Workers& workers, const Batch& batch, const Node& node, const Shape& in_shape,
              const EncoderRows& in, const EncoderRows& out) {
  const Step step = {workers, batch, node, in_shape, in, out};
  switch (node.op) {
    case Op::kPixels: return step.read_pixels();
    case Op::kEmbed:
    case Op::kPosition: return step.look_up();
    case Op::kMaxPool: return in.coded ? step.max_pool<uint8_t>() : step.max_pool<float>();
    case Op::kAttend: return attend_fully(workers, attention_of(node), batch.starts(in_shape), in, out);
    case Op::kMean:
    case Op::kMax:
    case Op::kFirst: return step.pool();
    case Op::kRound: return step.round();
    default: step.each_row([&](size_t row, float* to) { step.map_row(floats_at(in, row), to); });
  }
}

}  // namespace zubda::encoders
