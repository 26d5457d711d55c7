#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "encoders/onnx/flow.h"

// Operations on flows that do not work value by value.
namespace zubda::encoders::onnx {
namespace {

using Axes = Layout::Axes;

std::vector<float> floats_or(const FlowCall& call, size_t index, size_t count, float usual) {
  std::vector<float> values = call.has(index) ? call.at(index).floats() : std::vector(count, usual);
  if (values.size() != count) fail("has weights that do not fit its input");
  return values;
}

std::string layer_name(const FlowCall& call) {
  return call.operation.name.empty() ? call.operation.outputs[0] : call.operation.name;
}

const Flow& maps_in(const FlowCall& call) {
  const Flow& flow = call.whole(0, call.operation.type == "Conv" ? Stage::kPadded : Stage::kValues);
  if (flow.layout != call.as_maps(flow.node).layout || call.shape_of(flow).kind == Shape::Kind::kTokens)
    fail("is supported only for maps of [batch][channel][y][x]");
  return flow;
}

Window window_of(const FlowCall& call, const Flow& flow, const Dims& size) {
  const Operation& operation = call.operation;
  const Dims steps = operation.integers("strides", {1, 1});
  Dims pads = operation.integers("pads", {0, 0, 0, 0});
  const auto is_square = [](const Dims& pair) {
    return pair.size() == 2 && pair[0] == pair[1] && pair[0] >= 1 &&
           pair[0] <= static_cast<int64_t>(kMaxImageSide);
  };
  if (!is_square(size) || !is_square(steps) || pads.size() != 4 ||
      operation.integers("dilations", {1, 1}) != Dims{1, 1})
    fail("is supported only with a square window, equal strides and no dilation");
  const std::string rule = operation.word("auto_pad");
  for (size_t side = 0; side < 2; ++side) {
    const int64_t length = flow.layout.shape[2 + side];
    if (rule.starts_with("SAME")) {
      const int64_t all = std::max<int64_t>((length - 1) / steps[0] * steps[0] + size[0] - length, 0);
      pads[side] = rule == "SAME_UPPER" ? all / 2 : all - all / 2;
      pads[side + 2] = all - pads[side];
    }
    for (size_t end = side; !flow.pads.empty() && end < 4; end += 2) pads[end] += flow.pads[end];
    const int64_t left = (length + pads[side] + pads[side + 2] - size[0]) % steps[0];
    // The last window must begin within the map.
    if (operation.integer("ceil_mode", 0) != 0 && left > 0 && pads[side + 2] + steps[0] - left < size[0])
      pads[side + 2] += steps[0] - left;
  }
  if (pads[0] != pads[1] || pads[2] != pads[3] || pads[0] < 0 || pads[2] < pads[0])
    fail("has padding that is not supported");
  return {static_cast<size_t>(size[0]), static_cast<size_t>(steps[0]), static_cast<size_t>(pads[0]),
          static_cast<size_t>(pads[2] - pads[0])};
}

Value convolve(const FlowCall& call, size_t /*output*/) {
  const Flow& flow = maps_in(call);
  const Dims& shape = call.at(1).shape;
  if (shape.size() != 4 || call.flow(1) != nullptr)
    fail("is supported only with constant weights, over two axes");
  const Window window = window_of(call, flow, {shape[2], shape[3]});
  const Weights weights = call.at(1).rows(shape[1] * shape[2] * shape[3]).by_tap(window.size * window.size);
  if (weights.rows > kMaxChannels) fail("has more than {} channels", kMaxChannels);
  return value_of(
      call.as_maps(call.composer.add({.op = Op::kConvolve,
                                      .name = layer_name(call),
                                      .input = flow.node,
                                      .weights = weights,
                                      .bias = floats_or(call, 2, weights.rows, 0),
                                      .window = window,
                                      .groups = static_cast<size_t>(call.operation.integer("group", 1))})));
}

Value pool(const FlowCall& call, size_t /*output*/) {
  const Flow& flow = maps_in(call);
  const bool averages = call.operation.type.ends_with("AveragePool");
  const Dims all = {flow.layout.shape[2], flow.layout.shape[3]};
  const Dims size = call.operation.integers("kernel_shape", all);
  Node node = {.op = averages ? Op::kMean : Op::kMax, .input = flow.node};
  if (size != all || call.operation.integers("pads", Dims(4)) != Dims(4) ||
      call.operation.word("auto_pad").starts_with("SAME"))
    node = {.op = averages ? Op::kAveragePool : Op::kMaxPool,
            .input = flow.node,
            .window = window_of(call, flow, size)};
  if (call.operation.integer("count_include_pad", 0) != 0 && node.window.padded(0) != 0)
    fail("counts its padding, which is not supported");
  return value_of(call.as_maps(call.composer.add(std::move(node))));
}

Value normalize_batch(const FlowCall& call, size_t /*output*/) {
  const Flow& flow = call.whole(0);
  const size_t width = call.shape_of(flow).channels;
  if (flow.layout.shape.size() < 2 || !call.is_channels(flow, 1) ||
      call.operation.integer("training_mode", 0) != 0)
    fail("is supported only over channels, and not for training");
  std::vector<float> gain = floats_or(call, 1, width, 1);
  std::vector<float> bias = floats_or(call, 2, width, 0);
  const std::vector<float> means = floats_or(call, 3, width, 0);
  const std::vector<float> variances = floats_or(call, 4, width, 1);
  for (size_t i = 0; i < width; ++i) {
    gain[i] = static_cast<float>(gain[i] / std::sqrt(variances[i] + call.operation.number("epsilon", 1e-5)));
    bias[i] -= means[i] * gain[i];
  }
  return value_of({call.composer.scale_and_shift(flow.node, gain, bias), flow.layout});
}

Value normalize_layer(const FlowCall& call, size_t /*output*/) {
  const Flow& flow = call.whole(0);
  const size_t width = call.shape_of(flow).channels;
  const size_t axis = axis_in(call.operation.integer("axis", -1), flow.layout.shape.size());
  if (axis + 1 != flow.layout.shape.size() || !call.is_channels(flow, axis))
    fail("is supported only over channels");
  return value_of({call.composer.add({.op = Op::kNormalize,
                                      .name = layer_name(call),
                                      .input = flow.node,
                                      .gain = floats_or(call, 1, width, 1),
                                      .bias = floats_or(call, 2, width, 0),
                                      .epsilon = static_cast<float>(call.operation.number("epsilon", 1e-5))}),
                   flow.layout});
}

/// [item][head][token][head's channel], or with the last two swapped, of a node with so many channels.
Axes by_head(const FlowCall& call, int64_t tokens, int64_t channels, const Attending& attending,
             bool swapped) {
  Axes axes = {{call.items, tokens * channels},
               {attending.heads, attending.head_dim},
               {tokens, channels},
               {attending.head_dim, 1}};
  if (swapped) std::swap(axes[2], axes[3]);
  return Layout::merged(axes);
}

Composer::Part part_in(const FlowCall& call, size_t index, const Attending& attending, bool swapped) {
  const Flow& flow = call.settled(index);
  const Dims& shape = flow.layout.shape;
  if (shape.size() < 2 || shape[shape.size() - (swapped ? 2 : 1)] != attending.head_dim ||
      flow.layout.axes != by_head(call, call.rows_of(flow), call.channels_of(flow), attending, swapped))
    fail("multiplies two results in a way that is not attention");
  return {flow.node, static_cast<size_t>(flow.layout.offset)};
}

Value score(const FlowCall& call) {
  const Flow& queries = call.settled(0);
  Dims shape = queries.layout.shape;
  if (shape.size() < 2) fail("multiplies two results in a way that is not attention");
  const int64_t tokens = call.rows_of(queries);
  Attending attending = {
      {}, {}, static_cast<int64_t>(count_of(shape)) / (call.items * tokens * shape.back()), shape.back()};
  attending.queries = part_in(call, 0, attending, false);
  attending.keys = part_in(call, 1, attending, true);
  shape.back() = tokens;
  return value_of({.node = queries.node,
                   .layout = {shape, {{static_cast<int64_t>(count_of(shape)), 1}}},
                   .stage = Stage::kScores,
                   .attending = attending});
}

Value mix(const FlowCall& call) {
  const Flow& shares = *call.flow(0);
  if (call.is_padded && shares.masking == Masking::kNone) refuse_padding();
  const Attending& attending = shares.attending;
  const Composer::Part parts[] = {attending.queries, attending.keys, part_in(call, 1, attending, false)};
  const int64_t width = attending.heads * attending.head_dim;
  const double scale = attending.scale * std::sqrt(attending.head_dim);
  const size_t node = call.composer.attend(
      {.op = Op::kAttend, .bias = attending.bias, .heads = static_cast<size_t>(attending.heads)}, parts,
      width, std::abs(scale - 1) < 1e-6 ? 1 : static_cast<float>(scale));
  return value_of(
      {node, {call.flow(1)->layout.shape, by_head(call, call.rows_of(shares), width, attending, false)}});
}

Value multiply(const FlowCall& call, size_t /*output*/) {
  const Operation& operation = call.operation;
  if (call.flow(0) != nullptr && call.flow(1) != nullptr && operation.type == "MatMul")
    return call.flow(0)->stage == Stage::kShares ? mix(call) : score(call);
  const Flow& flow = call.whole(0);
  const Constant& matrix = call.at(1);
  if (flow.layout.shape.empty() || matrix.shape.size() != 2 || call.flow(1) != nullptr ||
      operation.integer("transA", 0) != 0 || operation.number("alpha", 1) != 1 ||
      operation.number("beta", 1) != 1)
    fail("is supported only as a linear layer, or in attention");
  Node node = {
      .op = Op::kConvolve,
      .name = layer_name(call),
      .input = flow.node,
      .weights = operation.integer("transB", 0) != 0 ? matrix.rows(matrix.shape[1]) : matrix.columns()};
  if (node.weights.rows > kMaxChannels) fail("has more than {} channels", kMaxChannels);
  node.bias = floats_or(call, 2, node.weights.rows, 0);
  const auto channels = static_cast<int64_t>(node.weights.rows);
  const size_t last = flow.layout.shape.size() - 1;
  if (call.is_channels(flow, last))
    return value_of({call.composer.add(std::move(node)), flow.layout.with_channels(channels)});
  // A layer over a flattened map is a convolution whose window is all of it.
  const Shape shape = call.shape_of(flow);
  if (last != 1 || shape.height != shape.width || flow.layout.axes != call.as_maps(flow.node).layout.axes ||
      node.weights.columns != shape.rows() * shape.channels)
    fail("is supported only over channels, or over a whole square map");
  node.window.size = shape.width;
  node.weights = node.weights.by_tap(shape.rows());
  return value_of({call.composer.add({.op = Op::kMean, .input = call.composer.add(std::move(node))}),
                   Layout::of({{call.items, channels}, {channels, 1}})});
}

Value soften(const FlowCall& call, size_t /*output*/) {
  Flow flow = call.settled(0, Stage::kScores);
  const size_t rank = flow.layout.shape.size();
  if (flow.stage != Stage::kScores || axis_in(call.operation.integer("axis", -1), rank) + 1 != rank ||
      flow.layout.shape.back() != call.rows_of(flow))
    fail("is supported only in attention, and as the last operation");
  flow.stage = Stage::kShares;
  return value_of(std::move(flow));
}

/// For one row of each item, in the dimensions that are left.
Layout pooled(const FlowCall& call, const Flow& flow, const std::set<size_t>& gone, bool keeps) {
  Layout layout = Layout::of({{call.items, call.channels_of(flow)}, {call.channels_of(flow), 1}});
  layout.shape.clear();
  bool has_channels = false;
  for (size_t axis = 0; axis < flow.layout.shape.size(); ++axis) {
    const int64_t size = gone.contains(axis) ? 1 : flow.layout.shape[axis];
    if (has_channels && size > 1) fail("has the batch after the channels, which is not supported");
    has_channels |= size > 1 && call.is_channels(flow, axis);
    if (keeps || !gone.contains(axis)) layout.shape.push_back(size);
  }
  return layout;
}

bool are_rows(const FlowCall& call, const Flow& flow, const std::set<size_t>& dimensions) {
  Axes axes;
  for (const size_t dimension : dimensions)
    std::ranges::copy(flow.layout.dimensions()[dimension], std::back_inserter(axes));
  return Layout::merged(axes) == Layout::merged({{call.rows_of(flow), call.channels_of(flow)}});
}

Value reduce(const FlowCall& call, size_t /*output*/) {
  const std::string& type = call.operation.type;
  if (call.flow(0) == nullptr) fail("is not supported for these inputs");
  Flow flow = *call.flow(0);
  std::set<size_t> axes;
  for (const int64_t axis : call.list(1, "axes")) axes.insert(axis_in(axis, flow.layout.shape.size()));
  const bool keeps = call.operation.integer("keepdims", 1) != 0;
  if (axes.size() == 1 && keeps && call.is_channels(flow, *axes.begin()) &&
      (type == "ReduceMean" || type == "ReduceL2")) {
    flow = call.whole(0, type == "ReduceMean" ? Stage::kSquares : Stage::kValues);
    const Stage stage = type == "ReduceL2"              ? Stage::kLength
                        : flow.stage == Stage::kSquares ? Stage::kVariance
                                                        : Stage::kRowMean;
    return value_of({flow.node, flow.layout.cut({*axes.begin(), 0, 1}), stage});
  }
  // A masked mean is a sum with a division before or after it, and the two must meet.
  const std::vector<double> scaling = type == "ReduceSum" && is_line(flow.curve)
                                          ? std::exchange(call.flow(0)->curve, {})
                                          : std::vector<double>();
  flow = call.whole(0);
  if (!scaling.empty()) call.flow(0)->curve = scaling;
  if (axes.empty() || !are_rows(call, flow, axes) || type == "ReduceL2")
    fail("is supported only over all pixels or tokens, or in a norm");
  Flow result = {call.composer.add({.op = type == "ReduceMax" ? Op::kMax : Op::kMean, .input = flow.node}),
                 pooled(call, flow, axes, keeps)};
  if (call.is_padded && (type == "ReduceMean" || flow.masking == Masking::kNone)) refuse_padding();
  result.must_be_mean = call.is_padded && type == "ReduceSum";
  if (result.must_be_mean) result.masking = flow.masking;
  if (type == "ReduceSum") result.curve = scaled(scaling, static_cast<double>(call.rows_of(flow)));
  return value_of(std::move(result));
}

Value take_part(const FlowCall& call, size_t output) {
  const bool gathers = call.operation.type == "Gather";
  Flow flow = call.settled(0);
  if (gathers && flow.layout.shape.size() == 1 && call.at(1).count() == call.at(0).count()) {
    // PyTorch's as_strided, where it moves nothing.
    Dims in_order(held_count(call.at(1).shape));
    std::iota(in_order.begin(), in_order.end(), 0);
    if (call.at(1).integers() != in_order) fail("reorders values, which is not supported");
    flow.layout.shape = call.at(1).shape;
    return value_of(std::move(flow));
  }
  std::vector<Cut> cuts;
  if (gathers) {
    const size_t axis = axis_in(call.operation.integer("axis", 0), flow.layout.shape.size());
    cuts = {
        {axis, static_cast<int64_t>(axis_in(to_integer(call.at(1).scalar()), flow.layout.shape[axis])), 1}};
  } else {
    cuts = cuts_of(call, output);
  }
  for (const Cut& cut : cuts) {
    const bool is_first_token = cut.first == 0 && cut.count == 1 &&
                                call.shape_of(flow).kind == Shape::Kind::kTokens &&
                                are_rows(call, flow, {cut.axis});
    if (is_first_token) call.whole(0);
    const Layout layout = is_first_token ? pooled(call, flow, {cut.axis}, true) : flow.layout.cut(cut);
    flow = {is_first_token ? call.composer.first_token(flow.node) : flow.node, layout};
  }
  if (gathers && call.at(1).shape.empty())
    flow.layout.shape.erase(flow.layout.shape.begin() + static_cast<ptrdiff_t>(cuts[0].axis));
  return value_of(std::move(flow));
}

/// Pixels become tokens, after this one.
Value prepend_token(const FlowCall& call, const Flow& flow, std::vector<float> token) {
  const Shape shape = call.shape_of(flow);
  if (shape.kind != Shape::Kind::kPixels || flow.layout != call.as_tokens(flow.node).layout ||
      token.size() != call.items * shape.channels)
    fail("is supported only to put a class token before a picture's patches");
  token.resize(shape.channels);
  const Weights table = Weights::stacked(
      {repeated_row(token).some_rows(0, 1), repeated_row(std::vector<float>(shape.channels))});
  return value_of(call.as_tokens(
      call.composer.add({.op = Op::kPosition,
                         .name = "positions",
                         .input = flow.node,
                         .weights = table.some_rows(0, std::min(shape.rows() + 1, table.rows))})));
}

Value concatenate_flow(const FlowCall& call, size_t /*output*/) {
  if (call.inputs.size() != 2 || call.flow(0) != nullptr ||
      axis_in(call.operation.integer("axis", 0), 3) != 1)
    fail("is supported only to put a class token before a picture's patches");
  return prepend_token(call, call.whole(1), call.at(0).floats());
}

Value pad(const FlowCall& call, size_t /*output*/) {
  const Dims pads = call.list(1, "pads");
  const std::string mode = call.operation.word("mode");
  if ((!mode.empty() && mode != "constant") || call.has(3) ||
      (call.has(2) ? call.at(2).scalar() : call.operation.number("value", 0)) != 0)
    fail("is supported only with zeros");
  if (pads == Dims{0, 1, 0, 0, 0, 0})
    return prepend_token(call, call.whole(0),
                         std::vector<float>(call.items * call.channels_of(call.whole(0))));
  Flow flow = maps_in(call);
  if (pads.size() != 8 || Dims{pads[0], pads[1], pads[4], pads[5]} != Dims(4))
    fail("is supported only around a map");
  flow.stage = Stage::kPadded;
  flow.pads = {pads[2], pads[3], pads[6], pads[7]};
  return value_of(std::move(flow));
}

Value rearrange(const FlowCall& call, size_t /*output*/) {
  if (call.flow(0) == nullptr) fail("is not supported for these inputs");
  Flow flow = *call.flow(0);
  const Operation& operation = call.operation;
  if (operation.type == "Expand" && flow.stage == Stage::kLength) return value_of(std::move(flow));
  const Dims shape = operation.type == "Expand" ? broadcast(flow.layout.shape, call.at(1).integers())
                                                : reshaped(call).value_or(flow.layout.shape);
  const bool moves = operation.type == "Transpose";
  const bool is_scores = flow.stage == Stage::kScores || flow.stage == Stage::kShares;
  if (count_of(shape) != call.at(0).count() ||
      (operation.type == "Cast" && is_whole_type(operation.integer("to", 1))) ||
      (flow.stage != Stage::kValues && (moves || (!is_scores && shape != flow.layout.shape))))
    fail("is not supported for these inputs");
  flow.layout.shape = shape;
  if (moves) flow.layout = flow.layout.transposed(permutation_of(call));
  return value_of(std::move(flow));
}

const std::map<std::string, Value (*)(const FlowCall&, size_t)> kLayers = {
    {"AveragePool", pool},
    {"BatchNormalization", normalize_batch},
    {"Concat", concatenate_flow},
    {"Conv", convolve},
    {"Expand", rearrange},
    {"Gather", take_part},
    {"Gemm", multiply},
    {"GlobalAveragePool", pool},
    {"GlobalMaxPool", pool},
    {"LayerNormalization", normalize_layer},
    {"MatMul", multiply},
    {"MaxPool", pool},
    {"Pad", pad},
    {"ReduceL2", reduce},
    {"ReduceMax", reduce},
    {"ReduceMean", reduce},
    {"ReduceSum", reduce},
    {"Slice", take_part},
    {"Softmax", soften},
    {"Split", take_part},
    {"Transpose", rearrange}};

}  // namespace

bool is_layer(const Operation& operation) { return kLayers.contains(operation.type); }

Value apply_layer(const FlowCall& call, size_t output) {
  if (is_layer(call.operation)) return kLayers.at(call.operation.type)(call, output);
  if (!reshaped(call)) fail("is supported only for constants");
  return rearrange(call, output);
}

}  // namespace zubda::encoders::onnx
