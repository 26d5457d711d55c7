#include "encoders/quantizing/error_feedback.h"

#include <algorithm>

#include "base/progress.h"
#include "encoders/quantizing/patches.h"

namespace zubda::encoders {
namespace {

constexpr size_t kBlockColumns = 64;
/// Of the mean of the diagonal, and added to it: these items are only a sample.
constexpr float kDamping = 0.02F;
/// Latent weights start this far from their level towards where they were. Any nearer to the next level, and
/// the noise of training flips codes that were well chosen.
constexpr float kKeptOffset = 0.5F;

/// With the inputs' products factored as C C', the error of the outputs is that of E C, where E is the
/// weights' error. Column j of that depends only on E's columns from j on, so they are settled from the last.
void round_in_turn(TrainedLayer& layer, const View& factor, const Algebra& algebra) {
  const Levels levels(layer.bits);
  const View weights = layer.view(layer.latent.values);
  const Dense errors(layer.rows, layer.columns);
  const Dense carried(layer.rows, kBlockColumns);
  for (size_t end = layer.columns, count = 0; end > 0; end -= count) {
    count = std::min(end, kBlockColumns);
    const size_t first = end - count;
    algebra.multiply(errors.some_columns(end, layer.columns - end),
                     factor.part(end, first, layer.columns - end, count), carried.some_columns(0, count),
                     Update::kSet);
    algebra.pool.run(layer.rows, [&](size_t row, size_t /*thread*/) {
      const float scale = layer.scales.values[row];
      for (size_t at = count; at-- > 0;) {
        float& weight = weights.at(row, first + at);
        const float wanted = weight + carried.at(row, at) / factor.at(first + at, first + at);
        const float level = levels.nearest(wanted * (1 / scale));
        const float error = errors.at(row, first + at) = weight - level * scale;
        weight = (level + kKeptOffset * std::clamp(wanted / scale - level, -0.5F, 0.5F)) * scale;
        add_scaled(factor.part(first + at, first, 1, at), error, carried.part(row, 0, 1, at));
      }
    });
  }
  layer.round(algebra.pool);
}

}  // namespace

void feed_errors_forward(TrainedGraph& student, const Graph& floats, std::span<const Item> items,
                         const Machine& machine) {
  const Algebra algebra = {machine.kernels, machine.pool};
  std::map<size_t, Dense> products;
  for (size_t index = 0; index < floats.nodes.size(); ++index) {
    const size_t columns = floats.nodes[index].weights.columns;
    if (floats.nodes[index].op == Op::kConvolve) products[index] = Dense(columns, columns);
  }
  Progress progress("Preparing to train", items.size(), Progress::Unit::kItems);
  VirtualMemory scratch;
  Runner(floats, machine.kernels, machine.pool, 16)
      .run(items, floats.nodes.size() - 1, [&](size_t index, const cpu::EncoderRows& values, size_t rows) {
        if (index == floats.features) progress.advance(rows);
        for (const auto& entry : products) {
          const Node& node = floats.nodes[entry.first];
          if (node.input != index) continue;
          Patches(floats.convolution_of(node), machine.pool, scratch)
              .for_each({floats_at(values, 0), rows, floats.shape_of(index).channels, values.stride},
                        [&](size_t /*first*/, const View& patches) {
                          algebra.add_products(patches, entry.second);
                        });
        }
      });
  for (const auto& [index, sums] : products) {
    double trace = 1e-20;
    for (size_t i = 0; i < sums.rows; ++i) trace += sums.at(i, i);
    for (size_t i = 0; i < sums.rows; ++i)
      sums.at(i, i) += kDamping * static_cast<float>(trace / static_cast<double>(sums.rows));
    algebra.factor(sums);
    round_in_turn(student.layer(index), sums, algebra);
    student.layer(index).bias.values = floats.nodes[index].bias;  // What static corrected is gone.
  }
}

}  // namespace zubda::encoders
