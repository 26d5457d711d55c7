#include "encoders/quantizing/weight_rounding.h"

#include "quantize/training/dense.h"

namespace zubda::encoders {
namespace {

/// The mean of what each column meets. Towards a window's edge, some of that is padding.
std::vector<float> column_means(const Node& node, const Shape& in, const ChannelStatistics& input) {
  if (in.kind != Shape::Kind::kPixels) return input.means;
  const Window& window = node.window;
  std::vector<float> means(node.weights.columns);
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

void round_convolution(Node& node, const Shape& in, const ChannelStatistics& input, int bits,
                       ThreadPool& pool) {
  const size_t rows = node.weights.rows;
  const size_t columns = node.weights.columns;
  const std::vector<float> values = node.weights.read_all().values;
  const std::vector<float> means = column_means(node, in, input);
  std::vector<float> importance(columns);
  for (size_t column = 0; column < columns; ++column)
    importance[column] = input.mean_squares[column % in.channels];
  // A channel that these items never used may matter for others.
  const float floor = 0.01F * dot(importance, std::vector<float>(columns, 1)) / static_cast<float>(columns);
  for (float& value : importance) value += floor;

  const Levels levels(bits);
  const int trials = bits == 8 ? 6 : 24;
  std::vector<float> scales(rows);
  pool.run(rows, [&](size_t index, size_t /*thread*/) {
    const std::span<const float> row = std::span(values).subspan(index * columns, columns);
    std::vector<float> errors(columns);
    const auto find_errors = [&](float scale) {
      const float inverse = 1 / scale;
      for (size_t i = 0; i < row.size(); ++i) errors[i] = row[i] - levels.nearest(row[i] * inverse) * scale;
    };
    const float covering = levels.covering_scale(row);
    float least = 0;
    for (int trial = 0; trial < trials; ++trial) {
      const float scale = covering * (1 - 0.03F * static_cast<float>(trial));
      find_errors(scale);
      for (float& error : errors) error *= error;
      if (const float cost = dot(errors, importance); trial == 0 || cost < least)
        std::tie(least, scales[index]) = std::pair(cost, scale);
    }
    find_errors(scales[index]);
    node.bias[index] += dot(errors, means);
  });
  node.weights = Weights::holding(round_rows(values, std::move(scales), bits), rows, bits);
}

}  // namespace zubda::encoders
