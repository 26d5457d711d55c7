#include "encoders/graph/graph.h"

#include <algorithm>

#include "base/error.h"

namespace zubda::encoders {
namespace {

using Kind = Shape::Kind;

void require(bool holds, const Node& node, std::string_view what) {
  if (!holds) fail("the layer {} {}", quote(node.name.empty() ? kOpNames.of(node.op) : node.name), what);
}

Shape with_channels(Shape shape, size_t channels) {
  shape.channels = channels;
  shape.stride = round_up(channels, cpu::kChannelMultiple);
  return shape;
}

Shape one_row(size_t channels) { return with_channels({}, channels); }

Shape under_window(const Node& node, Shape in) {
  const Window& window = node.window;
  require(window.size >= 1 && window.step >= 1 && window.padded(0) < window.size &&
              window.size <= window.padded(std::min(in.height, in.width)) &&
              (in.kind == Kind::kPixels || window.is_plain()),
          node, "has a window that does not fit its input");
  in.height = window.outputs(in.height);
  in.width = window.outputs(in.width);
  return in;
}

Shape first_shape(const Node& node) {
  const Shape& given = node.shape;
  require(node.op == Op::kPixels || node.op == Op::kEmbed, node, "cannot come first");
  if (node.op == Op::kEmbed) {
    require(given.height >= 1 && given.height <= kMaxTokens, node,
            fmt::format("must take from 1 to {} tokens", kMaxTokens));
    return with_channels({Kind::kTokens, given.height}, node.weights.columns);
  }
  require(given.rows() >= 1 && std::max(given.height, given.width) <= kMaxImageSide &&
              node.gain.size() == 3 && node.bias.size() == 3,
          node, fmt::format("must take three colours, and at most {} pixels a side", kMaxImageSide));
  return {Kind::kPixels, given.height, given.width, 3, 4};
}

Shape shape_after(const Node& node, const Shape& in) {
  switch (node.op) {
    case Op::kPixels:
    case Op::kEmbed: require(false, node, "must come first"); return {};
    case Op::kPosition: {
      const size_t places = in.rows() + (in.kind == Kind::kPixels ? 1 : 0);
      require(node.weights.rows >= places && node.weights.columns == in.channels, node,
              "has too few positions for its input");
      require(node.bias.empty() || (in.kind == Kind::kTokens && node.bias.size() == in.channels), node,
              "has a token type that does not fit its input");
      return with_channels({Kind::kTokens, places}, in.channels);
    }
    case Op::kConvolve: {
      const Shape out = with_channels(under_window(node, in), node.weights.rows);
      require(node.groups >= 1 && in.channels % node.groups == 0 && out.channels % node.groups == 0 &&
                  (node.groups == 1 || in.stride % cpu::kChannelMultiple == 0) &&
                  node.weights.columns == node.window.size * node.window.size * in.channels / node.groups &&
                  node.bias.size() == node.weights.rows,
              node, "has weights that do not fit its input");
      require(node.weights.columns <= cpu::kMaxConvolutionDepth, node,
              fmt::format("sums more than {} inputs", cpu::kMaxConvolutionDepth));
      return out;
    }
    case Op::kAveragePool:
    case Op::kMaxPool: require(in.kind == Kind::kPixels, node, "needs pixels"); return under_window(node, in);
    case Op::kNormalize:
      require(node.gain.size() == in.channels && (node.bias.empty() || node.bias.size() == in.channels), node,
              "does not fit its input");
      return in;
    case Op::kRotate: {
      const size_t head_dim = 2 * node.bias.size();
      require(in.kind == Kind::kTokens && node.groups >= 1 && node.heads % node.groups == 0 &&
                  node.gain.size() == 2 * head_dim &&
                  in.channels == (node.heads + 2 * node.groups) * head_dim,
              node, "has heads that do not fit its input");
      return with_channels(in, 3 * node.heads * head_dim);
    }
    case Op::kAttend:
      require(in.kind == Kind::kTokens && node.heads >= 1 && in.channels % (3 * node.heads) == 0, node,
              "has heads that do not divide its width");
      require(node.bias.empty() || node.bias.size() % (2 * node.heads) == node.heads, node,
              "has a bias that does not fit its heads");
      return node.first_only ? one_row(in.channels / 3) : with_channels(in, in.channels / 3);
    case Op::kMean:
    case Op::kMax:
    case Op::kLast:
    case Op::kFirst: return one_row(in.channels);
    default: return in;
  }
}

}  // namespace

size_t Graph::add(Node node) {
  require(nodes.size() < kMaxNodes, node, fmt::format("is beyond the limit of {} layers", kMaxNodes));
  const size_t latest = std::max(node.input, node.residual.value_or(0));
  require(nodes.empty() ? !node.residual && latest == 0 : latest < nodes.size(), node,
          "reads one that comes after it");
  const bool has_weights = node.op == Op::kEmbed || node.op == Op::kPosition || node.op == Op::kConvolve;
  require(has_weights == (node.weights.rows != 0), node,
          "has weights where it should have none, or the reverse");
  node.shape = nodes.empty() ? first_shape(node) : shape_after(node, shape_of(node.input));
  require(node.shape.channels >= 1 && node.shape.channels <= kMaxChannels, node,
          fmt::format("must have from 1 to {} channels", kMaxChannels));
  const Shape& second = node.residual ? shape_of(*node.residual) : node.shape;
  require(node.op == Op::kGate
              ? node.residual && (second == node.shape || second == one_row(node.shape.channels))
              : !node.residual || (node.can_round() && second == node.shape),
          node, "does not fit what it is joined with");
  require(node.can_round() || (!node.grid && node.factors.empty()), node, "cannot be rounded");
  const bool only_rounds =
      node.op == Op::kRound && !node.residual && node.activation == Activation::kNone && !grid_of(node.input);
  require(!node.can_round() || only_rounds || node.shape.stride % cpu::kChannelMultiple == 0, node,
          "cannot work on a picture's own colours");
  require(node.factors.empty() || node.factors.size() == node.shape.channels, node,
          "has factors that do not fit");
  const bool pools =
      node.op == Op::kMaxPool || node.op == Op::kAveragePool || node.op == Op::kMean || node.op == Op::kMax;
  require(nodes.empty() || node.can_round() || pools || !grid_of(node.input), node, "cannot read codes");
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

size_t Graph::readers_of(size_t node) const {
  return std::ranges::count_if(std::span(nodes).subspan(node + 1), [&](const Node& other) {
    return other.input == node || other.residual == node;
  });
}

Graph Graph::rebuilt(FunctionRef<size_t(Graph&, Node, size_t)> add) const {
  Graph made;
  std::vector<size_t> moved(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    Node node = nodes[index];
    node.input = moved[node.input];
    if (node.residual) node.residual = moved[*node.residual];
    moved[index] = add(made, std::move(node), index);
  }
  made.features = moved[features];
  if (logits) made.logits = moved[*logits];
  return made;
}

cpu::ConvolutionShape Graph::convolution_of(const Node& node) const {
  const Shape& in = shape_of(node.input);
  return {in.kind == Kind::kPixels ? in.height : 1,
          in.width,
          in.channels,
          in.stride,
          node.weights.rows,
          node.window,
          node.is_integer_product() && !node.is_depthwise(),
          node.groups,
          node.weights.run};
}

uint64_t Graph::parameters() const {
  uint64_t count = 0;
  for (const Node& node : nodes)
    count += node.weights.rows * node.weights.columns + node.gain.size() + node.bias.size();
  return count;
}

uint64_t Graph::stored_bytes() const {
  uint64_t bytes = 0;
  for (const Node& node : nodes)
    bytes += node.weights.stored_bytes() +
             sizeof(float) * (node.gain.size() + node.bias.size() + node.factors.size());
  return bytes;
}

std::string_view Graph::form() const {
  int fewest = kFloatBits;
  for (const Node& node : nodes) fewest = std::min(fewest, node.weights.bits);
  return fewest == kFloatBits ? "f32" : fewest == 8 ? "int8" : "int4";
}

Rounding Graph::rounding_for(size_t node, int bits) const {
  const Node& layer = nodes[node];
  if (layer.op != Op::kConvolve || layer.is_depthwise()) return {};
  const size_t channels = shape_of(layer.input).channels / layer.groups;
  if (node == logits || shape_of(layer.input).channels == 3) bits = 8;
  const bool long_runs = bits == 4 || (bits == 7 && layer.groups == 1 && channels % 2 == 0);
  return {bits == 4 ? 4 : 8, long_runs ? cpu::kLongRun : 1, channels};
}

Graph Graph::with_dynamic_rounding(int bits) const {
  Graph rounded = *this;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].weights.rows != 0)
      rounded.nodes[index].weights = nodes[index].weights.rounded(rounding_for(index, bits));
  }
  return rounded;
}

}  // namespace zubda::encoders
