#include "encoders/quantizing/weight_rounding.h"

#include "quantize/training/dense.h"

namespace zubda::encoders {
namespace {

/// [tap][channel]: the mean of what a weight meets. Towards a window's edge, some of that is padding.
std::vector<float> column_means(const Node& node, const Shape& in, const ChannelStatistics& input) {
  if (in.kind != Shape::Kind::kPixels) return input.means;
  const Window& window = node.window;
  std::vector<float> means(window.size * window.size * in.channels);
  const float share = 1 / static_cast<float>(node.shape.rows());
  for (size_t tap = 0; tap < window.size * window.size; ++tap) {
    for (size_t pixel = 0; pixel < node.shape.rows(); ++pixel) {
      const size_t y = pixel / node.shape.width * window.step + tap / window.size - window.padding;
      const size_t x = pixel % node.shape.width * window.step + tap % window.size - window.padding;
      for (size_t i = 0; y < in.height && x < in.width && i < in.channels; ++i)
        means[tap * in.channels + i] += share * input.means[(y * in.width + x) * in.channels + i];
    }
  }
  return means;
}

}  // namespace

void round_convolution(Node& node, const Shape& in, const ChannelStatistics& input, const Rounding& rounding,
                       ThreadPool& pool) {
  const size_t rows = node.weights.rows;
  const size_t columns = node.weights.columns;
  const size_t own = in.channels / node.groups;
  const std::vector<float> values = node.weights.read_all().values;
  const std::vector<float> all_means = column_means(node, in, input);
  // A channel that these items never used may matter for others.
  const float floor =
      0.01F * dot(input.mean_squares, std::vector<float>(in.channels, 1)) / static_cast<float>(in.channels);
  std::vector<float> means;  // These two are [group][column].
  std::vector<float> importance;
  for (size_t group = 0; group < node.groups; ++group) {
    for (size_t column = 0; column < columns; ++column) {
      means.push_back(all_means[column / own * in.channels + group * own + column % own]);
      importance.push_back(input.mean_squares[group * own + column % own] + floor);
    }
  }

  const int trials = rounding.bits == 4 ? 24 : 6;
  std::vector<float> scales(rows);
  pool.run(rows, [&](size_t index, size_t /*thread*/) {
    const std::span<const float> row = std::span(values).subspan(index * columns, columns);
    const size_t first = index / (rows / node.groups) * columns;
    std::vector<int8_t> codes(columns);
    std::vector<float> errors(columns);
    const auto find_errors = [&](float scale) {
      rounding.round_row(row, scale, codes);
      for (size_t i = 0; i < row.size(); ++i) errors[i] = row[i] - static_cast<float>(codes[i]) * scale;
    };
    const float covering = rounding.covering_scale(row);
    float least = 0;
    for (int trial = 0; trial < trials; ++trial) {
      const float scale = covering * (1 - 0.03F * static_cast<float>(trial));
      find_errors(scale);
      for (float& error : errors) error *= error;
      if (const float cost = dot(errors, std::span(importance).subspan(first, columns));
          trial == 0 || cost < least)
        std::tie(least, scales[index]) = std::pair(cost, scale);
    }
    find_errors(scales[index]);
    node.bias[index] += dot(errors, std::span(means).subspan(first, columns));
  });
  node.weights = Weights::holding(rounding.round_rows(values, std::move(scales)), rows, rounding);
}

}  // namespace zubda::encoders
