#include "encoders/quantizing/trained_graph.h"

#include <algorithm>
#include <numeric>

#include "base/interrupt.h"
#include "encoders/quantizing/patches.h"
#include "encoders/quantizing/step_gradients.h"

namespace zubda::encoders {
namespace {

constexpr size_t kParts = 32;

cpu::EncoderRows rows_of(const View& view) {
  return {reinterpret_cast<std::byte*>(view.data), view.row_step};
}

Levels levels_of(const Grid& grid) {
  return {static_cast<float>(-grid.zero), static_cast<float>(255 - grid.zero)};
}

/// With the padding.
std::span<float> flat(const View& view) { return {view.data, view.rows * view.row_step}; }

void multiply_by(std::span<const float> factors, const View& rows) {
  for (size_t row = 0; !factors.empty() && row < rows.rows; ++row) {
    float* __restrict values = &rows.at(row, 0);
    for (size_t i = 0; i < factors.size(); ++i) values[i] *= factors[i];
  }
}

bool is_finished_here(const Node& node) { return node.op == Op::kConvolve || node.op == Op::kRound; }

/// What comes before the grid.
void activate(const cpu::KernelTable& kernels, const Node& node, const View& sums, const View& out) {
  std::ranges::copy(flat(sums), out.data);
  if (node.activation != Activation::kNone)
    kernels.activate(node.activation, out.data, nullptr, flat(out).size());
  multiply_by(node.factors, out);
}

}  // namespace

TrainedGraph::TrainedGraph(const Calibrated& start, const Machine& machine)
    : graph_(start.rounded),
      algebra_{machine.kernels, machine.pool},
      workers_(machine.kernels, machine.pool),
      buffers_(graph_.nodes.size()) {
  for (size_t index = 0; index < graph_.nodes.size(); ++index)
    layers_.emplace_back(start.floats.nodes[index], graph_.nodes[index]).round(machine.pool);
}

View TrainedGraph::view_of(size_t node, VirtualMemory& buffer) const {
  const Shape& shape = graph_.shape_of(node);
  const size_t rows = batch_->rows(shape);
  return {buffer.at_least<float>(rows * shape.stride), rows, shape.channels, shape.stride};
}

void TrainedGraph::for_parts(const View& all, FunctionRef<void(size_t, size_t, size_t)> body) {
  algebra_.pool.run(kParts, [&](size_t part, size_t /*thread*/) {
    const size_t first = all.rows * part / kParts;
    body(part, first, all.rows * (part + 1) / kParts - first);
  });
}

void TrainedGraph::multiply(size_t index, const View& out) {
  const Node& node = graph_.nodes[index];
  const TrainedLayer& own = layers_[index];
  const cpu::EncoderKernels& kernels = workers_.kernels.encoders;
  cpu::ConvolutionShape shape = graph_.convolution_of(node);
  shape.integer = false;
  auto* panels = scratch_.at_least<std::byte>(shape.panels(kernels) * shape.panel_bytes(kernels));
  const auto panel_at = [&](size_t panel, size_t /*thread*/) {
    return panels + panel * shape.panel_bytes(kernels);
  };
  algebra_.pool.run(shape.panels(kernels), [&](size_t panel, size_t thread) {
    const size_t first = std::min(panel * kernels.panel_channels, own.rows);
    const size_t count = std::min(kernels.panel_channels, own.rows - first);
    pack_panel(kernels, shape,
               {std::span(own.rounded_weights).subspan(first * own.columns, count * own.columns),
                {},
                {},
                std::span(own.bias.values).subspan(first, count),
                {}, panel},
               panel_at(panel, thread));
  });
  convolve(workers_, {shape, out.rows / shape.out_pixels(), rows_of(values(node.input)),
                      node.residual ? rows_of(values(*node.residual)) : cpu::EncoderRows(), Activation::kNone,
                      rows_of(out), panels, panel_at});
}

void TrainedGraph::finish(size_t index) {
  const Node& node = graph_.nodes[index];
  const View sums = node.op == Op::kRound ? values(node.input) : view_of(index, buffers_[index].sums);
  const View out = values(index);
  if (node.op == Op::kConvolve) multiply(index, sums);
  for_parts(out, [&](size_t /*part*/, size_t first, size_t count) {
    activate(algebra_.kernels, node, sums.some_rows(first, count), out.some_rows(first, count));
    if (!node.grid) return;
    const Levels levels = levels_of(*node.grid);
    const float scale = layers_[index].grid_scale.values[0];
    for (float& value : flat(out.some_rows(first, count)))
      value = FakeRounding(value, 1 / scale, levels).level * scale;
  });
}

void TrainedGraph::forward(std::span<const Item> items) {
  batch_ = std::make_unique<Batch>(graph_, items);
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    throw_if_interrupted();
    const Node& node = graph_.nodes[index];
    if (is_finished_here(node)) {
      finish(index);
    } else {
      run_step(workers_, *batch_, node, graph_.shape_of(node.input), rows_of(values(node.input)),
               rows_of(values(index)));
    }
    const View all = gradient(index);
    for_parts(all, [&](size_t /*part*/, size_t first, size_t count) {
      std::ranges::fill(flat(all.some_rows(first, count)), 0.0F);
    });
  }
}

void TrainedGraph::reverse_finish(size_t index) {
  const Node& node = graph_.nodes[index];
  TrainedLayer& own = layers_[index];
  const View sums = node.op == Op::kRound ? values(node.input) : view_of(index, buffers_[index].sums);
  const View all = gradient(index);
  const View spare = values(index);  // Whatever reads the result has been reversed.
  const std::optional<size_t> passed_to = node.op == Op::kRound ? node.input : node.residual;
  const View passed = passed_to ? gradient(*passed_to) : View();
  const Dense at_bias(kParts, own.rows);
  float at_scale[kParts] = {};
  float squares[kParts] = {};
  for_parts(all, [&](size_t part, size_t first, size_t count) {
    const View gradients = all.some_rows(first, count);
    const std::span<float> inputs = flat(sums.some_rows(first, count));
    const std::span<float> work = flat(spare.some_rows(first, count));
    if (node.grid) {
      activate(algebra_.kernels, node, sums.some_rows(first, count), spare.some_rows(first, count));
      const Levels levels = levels_of(*node.grid);
      const float inverse = 1 / own.grid_scale.values[0];
      float* __restrict each = gradients.data;
      float sum = 0;
      for (size_t i = 0; i < work.size(); ++i) {
        const FakeRounding rounding(work[i], inverse, levels);
        sum += each[i] * rounding.scale_slope;
        each[i] *= rounding.slope;
      }
      at_scale[part] = sum;
    }
    multiply_by(node.factors, gradients);
    squares[part] = dot(inputs, inputs);
    if (node.activation != Activation::kNone) {
      algebra_.kernels.differentiate(node.activation, inputs.data(), inputs.size());
      algebra_.kernels.activate(Activation::kNone, gradients.data, inputs.data(), inputs.size());
    }
    if (passed_to) add_scaled(gradients, 1, passed.some_rows(first, count));
    if (own.rows != 0) add_scaled(gradients, 1, {&at_bias.at(part, 0), count, own.rows, 0});
  });
  if (node.grid) own.grid_scale.gradients[0] = std::accumulate(at_scale, std::end(at_scale), 0.0F);
  own.typical_output = std::sqrt(std::accumulate(squares, std::end(squares), 0.0F) /
                                 static_cast<float>(all.rows * all.columns));
  add_scaled(at_bias, 1, {own.bias.gradients.data(), kParts, own.rows, 0});
}

void TrainedGraph::reverse_product(size_t index) {
  const Node& node = graph_.nodes[index];
  TrainedLayer& own = layers_[index];
  // A picture's own grid is left as it is, which spares the costliest gradient.
  const bool is_picture = graph_.shape_of(node.input).stride < cpu::kChannelMultiple;
  const Patches patches(graph_.convolution_of(node), algebra_.pool, scratch_);
  patches.for_each(values(node.input), [&](size_t first, const View& rows) {
    const View outputs = gradient(index).some_rows(first, rows.rows);
    algebra_.multiply(outputs.transposed(), rows, own.view(own.latent.gradients), Update::kAdd);
    if (is_picture) return;
    if (patches.is_plain())
      return algebra_.multiply(outputs, own.view(own.rounded_weights), gradient(node.input), Update::kAdd);
    algebra_.multiply(outputs, own.view(own.rounded_weights), rows, Update::kSet);
    patches.fold_into(first, rows, gradient(node.input));
  });
  own.reverse_rounding(algebra_.pool);
}

void TrainedGraph::backward() {
  for (size_t index = graph_.nodes.size() - 1; index > 0; --index) {
    const Node& node = graph_.nodes[index];
    if (!is_finished_here(node)) {
      reverse_step(algebra_, *batch_,
                   {node, graph_.shape_of(node.input), values(node.input), values(index),
                    gradient(node.input), gradient(index)});
      continue;
    }
    reverse_finish(index);
    if (node.op == Op::kConvolve) reverse_product(index);
  }
}

void TrainedGraph::step(const Rates& rates) {
  clock_.tick();
  for (TrainedLayer& own : layers_) own.step(rates, clock_, algebra_.pool);
}

Graph TrainedGraph::result() const {
  Graph trained = graph_;
  for (size_t index = 0; index < layers_.size(); ++index) layers_[index].write_to(trained.nodes[index]);
  return trained;
}

void TrainedGraph::save(Record& record) const {
  record.put(std::vector{clock_});
  for (const TrainedLayer& own : layers_) own.save(record);
}

void TrainedGraph::restore(Record& record) {
  clock_ = record.take<AdamClock>().at(0);
  for (TrainedLayer& own : layers_) own.restore(record, algebra_.pool);
}

}  // namespace zubda::encoders
