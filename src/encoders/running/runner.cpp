#include "encoders/running/runner.h"

#include <algorithm>

#include "base/interrupt.h"
#include "encoders/running/joining.h"

namespace zubda::encoders {
namespace {

constexpr size_t kTablePieceValues = 1 << 17;

/// Each node's result takes the lowest gap among those that are still to be read.
struct ActivationLayout {
  ActivationLayout(const Graph& graph, size_t batch) {
    std::vector<size_t> last_use(graph.nodes.size());
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      last_use[node.input] = last_use[node.residual.value_or(node.input)] = index;
    }
    std::map<uint64_t, std::pair<uint64_t, size_t>> live;  // From a start, to its end and its node.
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      std::erase_if(live, [&](const auto& entry) { return last_use[entry.second.second] < index; });
      const Shape& shape = graph.shape_of(index);
      const uint64_t size = round_up(
          batch * shape.rows() * shape.stride * (graph.grid_of(index) ? 1 : sizeof(float)), kCacheLineBytes);
      uint64_t start = 0;
      for (auto other = live.begin(); other != live.end() && other->first < start + size; ++other)
        start = other->second.first;
      live[offsets.emplace_back(start)] = {start + size, index};
      bytes = std::max(bytes, start + size);
    }
  }

  std::vector<uint64_t> offsets;
  uint64_t bytes = 0;
};

size_t maps_of(const Shape& in, size_t items, size_t rows) {
  return in.kind == Shape::Kind::kPixels ? items : rows;
}

uint64_t held_size(const Graph& graph, const Node& node, const cpu::EncoderKernels& kernels) {
  const Weights& weights = node.weights;
  if (node.op != Op::kConvolve)
    return weights.rows * (weights.bits == kFloatBits ? 4 * weights.columns : weights.columns + 4);
  const cpu::ConvolutionShape shape = graph.convolution_of(node);
  return shape.panels(kernels) * shape.panel_bytes(kernels);
}

Weights held_table(const Weights& table) {
  WeightRows all;
  table.bits == kFloatBits ? all.values.reserve(table.rows * table.columns)
                           : all.codes.reserve(table.rows * table.columns);
  const size_t step = divide_up(kTablePieceValues, table.columns);
  for (size_t first = 0; first < table.rows; first += step) {
    const WeightRows piece = table.read(first, std::min(step, table.rows - first));
    all.values.insert(all.values.end(), piece.values.begin(), piece.values.end());
    all.codes.insert(all.codes.end(), piece.codes.begin(), piece.codes.end());
    all.scales.insert(all.scales.end(), piece.scales.begin(), piece.scales.end());
  }
  return Weights::holding(std::move(all), table.rows, {table.bits});
}

}  // namespace

uint64_t Runner::working_bytes(const Graph& graph, const cpu::KernelTable& kernels, size_t threads,
                               size_t batch) {
  uint64_t shared = 0;
  uint64_t own = 0;
  uint64_t panel = 0;
  uint64_t piece = kTablePieceValues;
  for (const Node& node : graph.nodes) {
    const Shape& in = graph.shape_of(node.input);
    if (node.op == Op::kAttend) own = std::max(own, attention_bytes(attention_of(node), in.rows()));
    if (node.op == Op::kRound || node.op == Op::kGate) own = std::max(own, joining_bytes(node.shape));
    if (node.op != Op::kConvolve) continue;
    const cpu::ConvolutionShape shape = graph.convolution_of(node);
    if (shape.stages(graph.grid_of(node.input).has_value(), kernels.encoders))
      shared = std::max(shared, shape.staging_bytes(kernels.encoders, maps_of(in, batch, batch * in.rows())));
    own = std::max(own, shape.own_bytes());
    panel = std::max(panel, shape.panel_bytes(kernels.encoders));
    piece = std::max(piece, kernels.encoders.panel_channels * node.weights.columns);
  }
  // Rows pass through a few copies on their way to a panel.
  const uint64_t reading = 4 * piece * sizeof(float);
  const auto touched = VirtualMemory::block_footprint;
  return touched(ActivationLayout(graph, batch).bytes) + touched(shared) + kHugePageBytes +
         threads * (touched(own) + touched(panel) + reading);
}

uint64_t Runner::weight_bytes(const Graph& graph, const cpu::KernelTable& kernels) {
  uint64_t bytes = 0;
  for (const Node& node : graph.nodes) bytes += held_size(graph, node, kernels.encoders);
  return bytes;
}

Runner::Runner(Graph graph, const cpu::KernelTable& kernels, ThreadPool& pool, size_t batch,
               uint64_t held_bytes)
    : graph_(std::move(graph)), workers_(kernels, pool), batch_(batch), packed_(graph_.nodes.size()) {
  const ActivationLayout layout(graph_, batch);
  activations_ = VirtualMemory(layout.bytes);
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const std::optional<Grid>& grid = graph_.grid_of(index);
    values_.push_back({activations_.data() + layout.offsets[index], graph_.shape_of(index).stride,
                       grid.has_value(), grid.value_or(Grid())});
  }
  hold_weights(held_bytes);
}

void Runner::hold_weights(uint64_t room) {
  const cpu::EncoderKernels& kernels = workers_.kernels.encoders;
  std::vector<std::pair<size_t, uint64_t>> offsets;
  uint64_t used = 0;
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    const uint64_t size = held_size(graph_, node, kernels);
    if (node.op != Op::kConvolve) continue;
    if (size > room - used) {
      streamed_bytes_ += node.weights.stored_bytes();
      continue;
    }
    offsets.emplace_back(index, used);
    used += size;
  }
  if (used != 0) panels_ = VirtualMemory(used);
  for (const auto& [index, offset] : offsets) {
    throw_if_interrupted();
    const Node& node = graph_.nodes[index];
    const cpu::ConvolutionShape shape = graph_.convolution_of(node);
    std::byte* first = panels_.data() + offset;
    workers_.pool.run(shape.panels(kernels), [&](size_t panel, size_t /*thread*/) {
      pack(node, panel, first + panel * shape.panel_bytes(kernels));
    });
    packed_[index] = first;
  }
  // Tables come last, since a batch reads few of their rows.
  for (Node& node : graph_.nodes) {
    const uint64_t size = held_size(graph_, node, kernels);
    if (node.op == Op::kConvolve || size == 0 || size > room - used) continue;
    node.weights = held_table(node.weights);
    used += size;
  }
}

void Runner::pack(const Node& node, size_t panel, std::byte* to) const {
  const cpu::EncoderKernels& kernels = workers_.kernels.encoders;
  const size_t first = panel * kernels.panel_channels;
  const size_t count = std::min(kernels.panel_channels, node.weights.rows - first);
  WeightRows rows = node.weights.read(first, count);
  if (node.is_depthwise()) rows = {rows.to_floats()};
  const std::span<const float> factors = node.factors;
  pack_panel(kernels, graph_.convolution_of(node),
             {rows.values, rows.codes, rows.scales, std::span(node.bias).subspan(first, count),
              factors.empty() ? factors : factors.subspan(first, count), panel},
             to);
}

void Runner::run_node(size_t index, const Batch& batch) {
  const Node& node = graph_.nodes[index];
  const Shape& in = graph_.shape_of(node.input);
  const cpu::EncoderRows second = node.residual ? values_[*node.residual] : cpu::EncoderRows();
  if (node.op == Op::kRound || node.op == Op::kGate)
    return join(workers_, batch, node, values_[node.input], second,
                graph_.shape_of(node.residual.value_or(index)), values_[index]);
  if (node.op != Op::kConvolve)
    return run_step(workers_, batch, node, in, values_[node.input], values_[index]);
  const cpu::ConvolutionShape shape = graph_.convolution_of(node);
  const auto fetch = [&](size_t panel, size_t thread) -> const std::byte* {
    auto* room =
        workers_.own_inputs[thread].at_least<std::byte>(shape.panel_bytes(workers_.kernels.encoders));
    pack(node, panel, room);
    return room;
  };
  convolve(workers_, {shape, maps_of(in, batch.items.size(), batch.rows(in)), values_[node.input], second,
                      node.activation, values_[index], packed_[index], fetch});
}

std::vector<float> Runner::run(std::span<const Item> items, size_t output, const Observer& observer) {
  const size_t width = graph_.shape_of(output).channels;
  std::vector<float> results;
  results.reserve(items.size() * width);
  for (size_t first = 0; first < items.size(); first += batch_) {
    const Batch batch(graph_, items.subspan(first, std::min(batch_, items.size() - first)));
    for (size_t index = 0; index <= output; ++index) {
      throw_if_interrupted();
      run_node(index, batch);
      if (observer) observer(index, values_[index], batch.rows(graph_.shape_of(index)));
    }
    for (size_t row = 0; row < batch.rows(graph_.shape_of(output)); ++row) {
      results.resize(results.size() + width);
      read_floats(values_[output], row, width, &results[results.size() - width]);
    }
  }
  return results;
}

}  // namespace zubda::encoders
