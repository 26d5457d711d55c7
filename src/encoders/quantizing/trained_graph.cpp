#include "encoders/quantizing/trained_graph.h"

#include <algorithm>
#include <numeric>

#include "base/interrupt.h"
#include "encoders/quantizing/patches.h"
#include "encoders/quantizing/step_gradients.h"
#include "encoders/running/joining.h"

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

void add_products(std::span<const float> first, const float* __restrict second, float* __restrict to) {
  for (size_t i = 0; i < first.size(); ++i) to[i] += first[i] * second[i];
}

/// What comes before the grid.
void activate(const cpu::KernelTable& kernels, const Node& node, const View& sums, const View& out) {
  std::ranges::copy(flat(sums), out.data);
  if (node.activation != Activation::kNone)
    kernels.activate(node.activation, out.data, nullptr, flat(out).size());
  multiply_by(node.factors, out);
  for (size_t row = 0; out.columns != out.row_step && row < out.rows; ++row)
    std::fill_n(&out.at(row, out.columns), out.row_step - out.columns, 0.0F);
}

}  // namespace

TrainedGraph::TrainedGraph(const Calibrated& start, const Machine& machine)
    : graph_(start.rounded),
      algebra_{machine.kernels, machine.pool},
      workers_(machine.kernels, machine.pool),
      buffers_(graph_.nodes.size()) {
  for (size_t index = 0; index < graph_.nodes.size(); ++index)
    layers_
        .emplace_back(start.floats.nodes[index], graph_.nodes[index],
                      graph_.shape_of(graph_.nodes[index].input).channels)
        .round(machine.pool);
}

View TrainedGraph::view_of(size_t node, VirtualMemory& buffer) const {
  const Shape& shape = graph_.shape_of(node);
  const size_t rows = batch_->rows(shape);
  return {buffer.at_least<float>(rows * shape.stride), rows, shape.channels, shape.stride};
}

View TrainedGraph::sums_of(size_t index) {
  const Node& node = graph_.nodes[index];
  return node.op == Op::kRound && !node.residual ? values(node.input) : view_of(index, buffers_[index].sums);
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
                {},
                panel},
               panel_at(panel, thread));
  });
  convolve(workers_, {shape, out.rows / shape.out_pixels(), rows_of(values(node.input)),
                      node.residual ? rows_of(values(*node.residual)) : cpu::EncoderRows(), Activation::kNone,
                      rows_of(out), panels, panel_at});
}

void TrainedGraph::finish(size_t index) {
  const Node& node = graph_.nodes[index];
  const View sums = sums_of(index);
  const View out = values(index);
  if (node.op == Op::kConvolve) {
    multiply(index, sums);
  } else if (node.residual) {
    join(workers_, *batch_, {.op = node.op, .residual = node.residual, .shape = node.shape},
         rows_of(values(node.input)), rows_of(values(*node.residual)), graph_.shape_of(*node.residual),
         rows_of(sums));
  }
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
    if (node.can_round()) {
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
  const View sums = sums_of(index);
  const View all = gradient(index);
  const View spare = values(index);  // Whatever reads the result has been reversed.
  std::vector<View> passed;
  if (node.op == Op::kRound) passed.push_back(gradient(node.input));
  if (node.op != Op::kGate && node.residual) passed.push_back(gradient(*node.residual));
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
    for (const View& to : passed) add_scaled(gradients, 1, to.some_rows(first, count));
    if (own.rows != 0) add_scaled(gradients, 1, {&at_bias.at(part, 0), count, own.rows, 0});
  });
  if (node.grid) own.grid_scale.gradients[0] = std::accumulate(at_scale, std::end(at_scale), 0.0F);
  own.typical_output = std::sqrt(std::accumulate(squares, std::end(squares), 0.0F) /
                                 static_cast<float>(all.rows * all.columns));
  add_scaled(at_bias, 1, {own.bias.gradients.data(), kParts, own.rows, 0});
}

void TrainedGraph::reverse_gate(size_t index) {
  const Node& node = graph_.nodes[index];
  const size_t other = node.residual.value_or(0);
  const bool is_shared = graph_.shape_of(other) != node.shape;
  const View from = gradient(index);
  const View inputs[] = {values(node.input), values(other)};
  const View to[] = {gradient(node.input), gradient(other)};
  const std::span<const size_t> starts = batch_->starts(node.shape);
  algebra_.pool.run(batch_->items.size(), [&](size_t item, size_t /*thread*/) {
    for (size_t row = starts[item]; row < starts[item + 1]; ++row) {
      const size_t gate = is_shared ? item : row;
      add_products(from.row(row), &inputs[1].at(gate, 0), &to[0].at(row, 0));
      add_products(from.row(row), &inputs[0].at(row, 0), &to[1].at(gate, 0));
    }
  });
}

// Each task owns some channels, so that sums have one order.
void TrainedGraph::reverse_depthwise(size_t index) {
  constexpr size_t kChannels = cpu::kChannelMultiple;
  const Node& node = graph_.nodes[index];
  const Shape& in = graph_.shape_of(node.input);
  const Window& window = node.window;
  TrainedLayer& own = layers_[index];
  const View from = gradient(index);
  const View inputs = values(node.input);
  const View to = gradient(node.input);
  algebra_.pool.run(divide_up(own.rows, kChannels), [&](size_t task, size_t /*thread*/) {
    const size_t first = task * kChannels;
    const size_t count = std::min(kChannels, own.rows - first);
    const Dense weights = Dense::copy_of(own.view(own.rounded_weights).some_rows(first, count).transposed());
    const Dense at_weights(own.columns, count);
    for (size_t row = 0; row < from.rows; ++row) {
      const size_t y = row % node.shape.rows() / node.shape.width;
      const size_t x = row % node.shape.width;
      const auto [top, bottom] = window.covered(y, in.height);
      const auto [left, right] = window.covered(x, in.width);
      const std::span<const float> slopes = from.row(row).subspan(first, count);
      for (size_t line = top; line < bottom; ++line) {
        for (size_t column = left; column < right; ++column) {
          const size_t tap = (line + window.padding - y * window.step) * window.size + column +
                             window.padding - x * window.step;
          const size_t pixel = (row / node.shape.rows() * in.height + line) * in.width + column;
          add_products(slopes, &inputs.at(pixel, first), &at_weights.at(tap, 0));
          add_products(slopes, &weights.at(tap, 0), &to.at(pixel, first));
        }
      }
    }
    add_scaled(Dense::copy_of(at_weights.transposed()), 1,
               own.view(own.latent.gradients).some_rows(first, count));
  });
}

void TrainedGraph::reverse_product(size_t index, size_t group) {
  const Node& node = graph_.nodes[index];
  TrainedLayer& own = layers_[index];
  // A picture's own grid is left as it is, which spares the costliest gradient.
  const bool is_picture = graph_.shape_of(node.input).stride < cpu::kChannelMultiple;
  const size_t ins = own.rounding.channels;
  const size_t outs = own.rows / node.groups;
  const View weights = own.view(own.rounded_weights).some_rows(group * outs, outs);
  const View at_inputs = gradient(node.input).some_columns(group * ins, ins);
  const Patches patches(graph_.convolution_of(node), algebra_.pool, scratch_);
  patches.for_each(values(node.input).some_columns(group * ins, ins), [&](size_t first, const View& rows) {
    const View outputs = gradient(index).part(first, group * outs, rows.rows, outs);
    algebra_.multiply(outputs.transposed(), rows,
                      own.view(own.latent.gradients).some_rows(group * outs, outs), Update::kAdd);
    if (is_picture) return;
    if (patches.is_plain()) return algebra_.multiply(outputs, weights, at_inputs, Update::kAdd);
    algebra_.multiply(outputs, weights, rows, Update::kSet);
    patches.fold_into(first, rows, at_inputs);
  });
}

void TrainedGraph::backward() {
  for (size_t index = graph_.nodes.size() - 1; index > 0; --index) {
    const Node& node = graph_.nodes[index];
    if (!node.can_round()) {
      reverse_step(algebra_, *batch_,
                   {node, graph_.shape_of(node.input), values(node.input), values(index),
                    gradient(node.input), gradient(index)});
      continue;
    }
    reverse_finish(index);
    if (node.op == Op::kGate) reverse_gate(index);
    if (node.op != Op::kConvolve) continue;
    if (node.is_depthwise()) reverse_depthwise(index);
    for (size_t group = 0; !node.is_depthwise() && group < node.groups; ++group)
      reverse_product(index, group);
    layers_[index].reverse_rounding(algebra_.pool);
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
