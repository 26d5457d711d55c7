#include "encoders/quantizing/training.h"

#include <algorithm>
#include <random>

#include "base/portable_math.h"
#include "base/progress.h"
#include "encoders/quantizing/patches.h"
#include "encoders/quantizing/trained_graph.h"
#include "engine/logits.h"

namespace zubda::encoders {
namespace {

constexpr size_t kBatchItems = 8;
constexpr size_t kFeedbackPictures = 256;
constexpr size_t kFeedbackTexts = 2048;
constexpr size_t kStepsBetweenOffers = 100;
constexpr double kSecondsBetweenCheckpoints = 60;
/// Much higher ones undo what error feedback has won.
constexpr Rates kPeakRates = {.weights = 3e-3F, .scales = 1e-4F, .bias = 2e-4F};
/// Of the inner layers' relative squared error, beside the KL divergence of the outputs.
constexpr float kInnerWeight = 10;
constexpr const char* kCheckpoint = "training";

constexpr size_t kBlockColumns = 64;
/// Of the mean of the diagonal, and added to it: these items are only a sample.
constexpr float kDamping = 0.02F;
/// Latent weights start this far from their level towards where they were. Any nearer to the next level, and
/// the noise of training flips codes that were well chosen.
constexpr float kKeptOffset = 0.5F;

/// With the inputs' products factored as C C', the error of the outputs is that of E C, where E is the
/// weights' error. Column j of that depends only on E's columns from j on, so they are settled from the last.
void round_in_turn(TrainedLayer& layer, const View& factor, const Algebra& algebra) {
  const Levels levels(layer.rounding.bits);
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

/// Gives training its start (GPTQ, Frantar et al., 2022): rounds each layer's columns in turn, and moves
/// those still to come so that they make up for the error on these items.
void feed_errors_forward(TrainedGraph& student, const Graph& floats, std::span<const Item> items,
                         const Machine& machine) {
  const Algebra algebra = {machine.kernels, machine.pool};
  std::map<size_t, Dense> products;
  for (size_t index = 0; index < floats.nodes.size(); ++index) {
    const size_t columns = floats.nodes[index].weights.columns;
    if (floats.nodes[index].op == Op::kConvolve && floats.nodes[index].groups == 1)
      products[index] = Dense(columns, columns);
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

/// A rise over the first twentieth, then a straight fall to nothing.
Rates rates_at(size_t step, size_t steps) {
  const float done = (static_cast<float>(step) + 0.5F) / static_cast<float>(steps);
  const float share = std::min(20 * done, 1 - done);
  return {share * kPeakRates.weights, share * kPeakRates.scales, share * kPeakRates.bias};
}

/// A random part of a picture, perhaps mirrored, so that a few pictures teach as many would.
std::vector<uint8_t> varied(const Item& item, const Shape& shape, std::mt19937_64& random) {
  const size_t percent = 75 + random() % 26;
  const auto side = [&](size_t whole) {
    return std::clamp<size_t>(whole * (percent + random() % 21 - 10) / 100, 1, whole);
  };
  const size_t width = side(shape.width);
  const size_t height = side(shape.height);
  const size_t x = random() % (shape.width - width + 1);
  const size_t y = random() % (shape.height - height + 1);
  const images::ImageView part =
      images::ImageView::of(item.pixels.data(), shape.width, shape.height).part(x, y, width, height);
  return resize(random() % 2 == 0 ? part : part.mirrored(), images::Filter::kBicubic,
                {shape.width, 0, shape.width}, {shape.height, 0, shape.height});
}

bool ends_block(const Node& node) { return node.residual && node.op != Op::kGate; }

class Training {
 public:
  Training(const Calibrated& start, bool chooses, const ItemSet& set, const TrainingOptions& options,
           const Machine& machine)
      : student(start, machine),
        graph_(start.floats),
        chooses_(chooses),
        set_(set),
        options_(options),
        teacher_(graph_, machine.kernels, machine.pool, kBatchItems, options.from_labels ? 0 : UINT64_MAX) {}

  /// Each step draws its own items, so that it does not matter where a run began.
  void take_step(size_t step) {
    std::mt19937_64 random(step);
    std::vector<Item> items;
    std::vector<size_t> picks;
    while (items.size() < kBatchItems) {
      Item& item = items.emplace_back(set_.items[picks.emplace_back(random() % set_.items.size())]);
      if (graph_.takes_images()) item.pixels = varied(item, graph_.shape_of(0), random);
    }
    student.forward(items);
    options_.from_labels ? learn_from_labels(picks) : learn_from_teacher(items);
    student.backward();
    student.step(rates_at(step, options_.steps));
  }

  TrainedGraph student;

 private:
  size_t last() const { return graph_.nodes.size() - 1; }

  /// Adds `sign` times the probabilities to the gradient at an item's logits.
  void add_probabilities(std::span<const float> logits, size_t item, double sign) {
    const double total = log_partition(logits);
    const std::span<float> gradient = student.gradient(last()).row(item);
    for (size_t i = 0; i < logits.size(); ++i)
      gradient[i] += static_cast<float>(sign * portable::exp(logits[i] - total) / kBatchItems);
  }

  void learn_from_labels(std::span<const size_t> picks) {
    for (size_t item = 0; item < kBatchItems; ++item) {
      add_probabilities(student.values(last()).row(item), item, 1);
      student.gradient(last()).at(item, set_.labels[picks[item]]) -= 1.0F / kBatchItems;
    }
  }

  void learn_from_teacher(std::span<const Item> items) {
    const auto blocks = static_cast<float>(std::ranges::count_if(graph_.nodes, ends_block));
    teacher_.run(items, last(), [&](size_t index, const cpu::EncoderRows& rows, size_t count) {
      const View ours = student.values(index);
      const View theirs = {floats_at(rows, 0), count, ours.columns, rows.stride};
      for (size_t item = 0; chooses_ && index == last() && item < count; ++item) {
        add_probabilities(ours.row(item), item, 1);
        add_probabilities(theirs.row(item), item, -1);
      }
      if (index != graph_.features && index != last() && !ends_block(graph_.nodes[index])) return;
      const std::span<const float> all(theirs.data, count * rows.stride);
      const float weight =
          2 * kInnerWeight / (ends_block(graph_.nodes[index]) ? blocks : 1) / (dot(all, all) + 1e-20F);
      add_scaled(ours, weight, student.gradient(index));
      add_scaled(theirs, -weight, student.gradient(index));
    });
  }

  const Graph& graph_;
  bool chooses_;
  const ItemSet& set_;
  const TrainingOptions& options_;
  Runner teacher_;
};

}  // namespace

void train(const Calibrated& start, bool chooses, const ItemSet& set, const TrainingOptions& options,
           const WorkCache& cache, const Machine& machine, FunctionRef<void(const Graph&)> offer) {
  Training training(start, chooses, set, options, machine);
  size_t step = 0;
  if (std::optional<Record> record = cache.find(kCheckpoint)) {
    step = record->take<size_t>().at(0);
    training.student.restore(*record);
    note("Going on with training from step {} of {}", step, options.steps);
    if (step != 0 && step % kStepsBetweenOffers == 0)
      offer(training.student.result());  // It may have been cut short.
  } else {
    feed_errors_forward(
        training.student, start.floats,
        std::span(set.items).first(
            std::min(set.items.size(), start.floats.takes_images() ? kFeedbackPictures : kFeedbackTexts)),
        machine);
  }
  const auto save = [&] {
    Record record;
    record.put(std::vector{step});
    training.student.save(record);
    cache.keep(kCheckpoint, record);
  };
  Progress progress("Training", options.steps, Progress::Unit::kItems);
  progress.restart_at(step);
  try {
    for (Stopwatch unsaved; step < options.steps;) {
      training.take_step(step);
      ++step;
      progress.advance(1);
      if (step % kStepsBetweenOffers == 0 && step < options.steps) offer(training.student.result());
      if (unsaved.seconds() < kSecondsBetweenCheckpoints && step < options.steps) continue;
      save();
      unsaved = {};
    }
  } catch (const Interrupted&) {
    save();  // Parameters change only at the end of a step.
    note("The same command goes on from here.");
    throw;
  }
  offer(training.student.result());
}

}  // namespace zubda::encoders
