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
  require(window.size >= 1 && window.step >= 1 && 2 * window.padding < window.size &&
              window.size <= std::min(in.height, in.width) + 2 * window.padding &&
              (in.kind == Kind::kPixels || window.step == 1),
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
      require(node.weights.columns == node.window.size * node.window.size * in.channels &&
                  node.bias.size() == node.weights.rows,
              node, "has weights that do not fit its input");
      require(node.weights.columns <= cpu::kMaxConvolutionDepth, node,
              fmt::format("sums more than {} inputs", cpu::kMaxConvolutionDepth));
      return out;
    }
    case Op::kMaxPool: require(in.kind == Kind::kPixels, node, "needs pixels"); return under_window(node, in);
    case Op::kNormalize:
      require(node.gain.size() == in.channels && node.bias.size() == in.channels, node,
              "does not fit its input");
      return in;
    case Op::kAttend:
      require(in.kind == Kind::kTokens && node.heads >= 1 && in.channels % (3 * node.heads) == 0, node,
              "has heads that do not divide its width");
      require(node.bias.empty() || node.bias.size() % (2 * node.heads) == node.heads, node,
              "has a bias that does not fit its heads");
      return node.first_only ? one_row(in.channels / 3) : with_channels(in, in.channels / 3);
    case Op::kMean:
    case Op::kMax:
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
  require(!node.residual || (node.op == Op::kConvolve && shape_of(*node.residual) == node.shape), node,
          "does not fit what is added to it");
  require(node.op == Op::kConvolve || node.op == Op::kRound || (!node.grid && node.factors.empty()), node,
          "cannot be rounded");
  require(node.factors.empty() || node.factors.size() == node.shape.channels, node,
          "has factors that do not fit");
  require(nodes.empty() || node.op == Op::kConvolve || node.op == Op::kMaxPool || !grid_of(node.input), node,
          "cannot read codes");
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

cpu::ConvolutionShape Graph::convolution_of(const Node& node) const {
  const Shape& in = shape_of(node.input);
  return {in.kind == Kind::kPixels ? in.height : 1,
          in.width,
          in.channels,
          in.stride,
          node.weights.rows,
          node.window,
          node.is_integer_product()};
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

int Graph::bits_for(size_t node, int bits) const {
  const bool frail =
      nodes[node].op != Op::kConvolve || node == logits || shape_of(nodes[node].input).channels == 3;
  return frail ? 8 : bits;
}

Graph Graph::with_dynamic_rounding(int bits) const {
  Graph rounded = *this;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].weights.rows != 0)
      rounded.nodes[index].weights = nodes[index].weights.rounded(bits_for(index, bits));
  }
  return rounded;
}

}  // namespace zubda::encoders
