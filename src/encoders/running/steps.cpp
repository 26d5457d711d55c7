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
    workers.for_each(batch.items.size() * shape.height, shape.width * shape.stride,
                     [&, stride = shape.stride](size_t line) {
                       const auto [top, bottom] = window.covered(line % shape.height, in_shape.height);
                       for (size_t x = 0; x < shape.width; ++x) {
                         const auto [left, right] = window.covered(x, in_shape.width);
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

  void average_pool() const {
    each_row([&](size_t row, float* to) {
      const auto [item, pixel] = place_of(row);
      const auto [top, bottom] = node.window.covered(pixel / node.shape.width, in_shape.height);
      const auto [left, right] = node.window.covered(pixel % node.shape.width, in_shape.width);
      std::fill_n(to, node.shape.channels, 0.0F);
      for (size_t y = top; y < bottom; ++y)
        add_rows((item * in_shape.height + y) * in_shape.width + left, right - left, to);
      make_mean((bottom - top) * (right - left), to);
    });
  }

  /// Codes are added as they are, and make_mean() takes them off their grid.
  void add_rows(size_t first, size_t count, float* __restrict to) const {
    const size_t width = node.shape.channels;
    for (size_t row = first; row < first + count; ++row) {
      const auto* __restrict codes = reinterpret_cast<const uint8_t*>(row_at(in, row));
      const float* __restrict floats = floats_at(in, row);
      for (size_t i = 0; in.coded && i < width; ++i) to[i] += static_cast<float>(codes[i]);
      for (size_t i = 0; !in.coded && i < width; ++i) to[i] += floats[i];
    }
  }

  void make_mean(size_t count, float* sums) const {
    const Grid grid = in.coded ? in.grid : Grid();
    for (size_t i = 0; i < node.shape.channels; ++i)
      sums[i] = (sums[i] / static_cast<float>(count) - static_cast<float>(grid.zero)) * grid.scale;
  }

  void pool() const {
    const std::span<const size_t> starts = batch.starts(in_shape);
    const size_t width = node.shape.channels;
    each_row([&](size_t item, float* to) {
      if (node.op == Op::kMean) {
        std::fill_n(to, width, 0.0F);
        add_rows(starts[item], starts[item + 1] - starts[item], to);
        return make_mean(starts[item + 1] - starts[item], to);
      }
      read_floats(in, node.op == Op::kLast ? starts[item + 1] - 1 : starts[item], width, to);
      if (node.op != Op::kMax) return;
      std::vector<float> values(width);
      for (size_t row = starts[item] + 1; row < starts[item + 1]; ++row) {
        read_floats(in, row, width, values.data());
        for (size_t i = 0; i < width; ++i) to[i] = std::max(to[i], values[i]);
      }
    });
  }

  void rotate() const {
    const size_t pairs = node.bias.size();
    const size_t head_dim = 2 * pairs;
    each_row([&](size_t row, float* to) {
      const std::vector<float> turn = turn_at(node, place_of(row).second);
      for (size_t head = 0; head < 3 * node.heads; ++head, to += head_dim) {
        const float* from = floats_at(in, row) + rotated_head(node, head) * head_dim;
        if (head >= 2 * node.heads) {
          std::copy_n(from, head_dim, to);
          continue;
        }
        workers.kernels.normalize(from, &node.gain[head / node.heads * head_dim], nullptr, node.epsilon,
                                  head_dim, to);
        cpu::turn_pairs<1>(to, to + pairs, turn.data(), turn.data() + pairs, pairs);
      }
    });
  }

  void map_row(const float* from, float* to) const {
    const size_t width = node.shape.channels;
    if (node.op == Op::kNormalize)
      return workers.kernels.normalize(from, node.gain.data(), node.bias.empty() ? nullptr : node.bias.data(),
                                       node.epsilon, width, to);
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

std::vector<float> turn_at(const Node& node, size_t place) {
  const size_t pairs = node.bias.size();
  std::vector<float> turn(2 * pairs);
  for (size_t i = 0; i < pairs; ++i) {
    const auto [sin, cos] =
        portable::sin_cos(static_cast<float>(place) * std::clamp(node.bias[i], 0.0F, 1.0F));
    turn[i] = static_cast<float>(cos);
    turn[pairs + i] = static_cast<float>(sin);
  }
  return turn;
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
    case Op::kLast:
    case Op::kFirst: return step.pool();
    case Op::kAveragePool: return step.average_pool();
    case Op::kRotate: return step.rotate();
    default: step.each_row([&](size_t row, float* to) { step.map_row(floats_at(in, row), to); });
  }
}

}  // namespace zubda::encoders
