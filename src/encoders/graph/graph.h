#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/names.h"
#include "encoders/graph/weights.h"
#include "encoders/operators/convolution.h"

// Classifiers and text encoders, as a list of operations. The runner, the trainer and the exporter each read
// this one description, and know nothing of families.
namespace zubda::encoders {

using cpu::Grid;
using cpu::Window;

constexpr size_t kMaxNodes = 4096;
constexpr size_t kMaxChannels = 1 << 20;
constexpr size_t kMaxImageSide = 2048;
constexpr size_t kMaxTokens = 1 << 15;

enum class Op {
  kPixels,    ///< A picture's bytes, times `gain`, plus `bias`.
  kEmbed,     ///< The row of `weights` for each token.
  kPosition,  ///< Adds the row of `weights` for each place. Pixels become tokens, after one of zeros.
              ///< Tokens of the second type also get any `bias`.
  kConvolve,  ///< activation(`weights` over a window + `bias` + residual). With a window of 1, a linear
              ///< layer.
  kMaxPool,
  kAveragePool,  ///< Padding does not count.
  kNormalize,    ///< Layer normalization, or without a `bias` RMS normalization.
  /// Of `heads` queries, then `groups` keys and as many values: normalizes each query and key, turns them by
  /// the frequencies in `bias`, and repeats keys and values for each head. `gain` is a query's, then a key's.
  kRotate,
  kAttend,  ///< From queries, keys and values, side by side. Any `bias` is by distance: see DistanceBias.
  kMean,    ///< These four make one row of all of an item's.
  kMax,
  kFirst,
  kLast,
  kTanh,
  kUnit,   ///< Scales a row to a length of 1.
  kRound,  ///< activation(input + residual), often with neither.
  kGate,   ///< The input times `residual`, which may have just one row for an item.
};
inline const Names<Op> kOpNames = {
    {Op::kPixels, "pixels"},     {Op::kEmbed, "embed"},      {Op::kPosition, "position"},
    {Op::kConvolve, "convolve"}, {Op::kMaxPool, "max_pool"}, {Op::kNormalize, "normalize"},
    {Op::kAttend, "attend"},     {Op::kMean, "mean"},        {Op::kMax, "max"},
    {Op::kFirst, "first"},       {Op::kTanh, "tanh"},        {Op::kUnit, "unit"},
    {Op::kRound, "round"},       {Op::kGate, "gate"},        {Op::kAveragePool, "average_pool"},
    {Op::kRotate, "rotate"},     {Op::kLast, "last"}};

/// The rows that a node makes for one item.
struct Shape {
  enum class Kind { kPixels, kTokens, kOne };

  /// A text may have fewer.
  size_t rows() const { return height * width; }
  bool operator==(const Shape&) const = default;

  Kind kind = Kind::kOne;
  size_t height = 1;  ///< Or the most tokens.
  size_t width = 1;
  size_t channels = 0;
  size_t stride = 0;
};

struct Node {
  bool is_integer_product() const { return op == Op::kConvolve && weights.bits != kFloatBits; }
  bool can_round() const { return op == Op::kConvolve || op == Op::kRound || op == Op::kGate; }
  bool is_depthwise() const {
    return op == Op::kConvolve && groups > 1 && groups == weights.rows &&
           weights.columns == window.size * window.size;
  }
  /// The input channel that a weight meets.
  size_t channel_of(size_t row, size_t column) const {
    const size_t own = weights.columns / (window.size * window.size);
    return row / (weights.rows / groups) * own + column % own;
  }

  Op op;
  std::string name = {};
  size_t input = 0;
  std::optional<size_t> residual = {};
  Weights weights = {};  ///< A convolution's columns are [y][x][channel of its group].
  std::vector<float> gain = {};
  std::vector<float> bias = {};
  Window window = {};
  Activation activation = Activation::kNone;
  float epsilon = 0;
  size_t heads = 0;
  size_t groups = 1;
  bool first_only = false;  ///< Attention, for the first token alone.

  // If it can_round().
  std::vector<float> factors = {};  ///< Multiply the result's channels. The weights that follow undo that.
  std::optional<Grid> grid = {};    ///< The result is held as codes.
  /// Covers a convolution's sums before the residual and the activation. Not used here, but other runtimes
  /// round them.
  std::optional<Grid> sum_grid = {};
  bool holds_sums = false;  ///< For an export, what followed its sums has become other nodes.

  Shape shape = {};  ///< Given for the first node, and found by Graph::add() for the others.
};

struct Graph {
  /// Checks the node against those before it, and returns its number.
  size_t add(Node node);

  bool takes_images() const { return nodes[0].op == Op::kPixels; }
  /// False also for a file that was quantized before they were kept.
  bool has_token_types() const {
    return nodes.size() > 1 && nodes[1].op == Op::kPosition && !nodes[1].bias.empty();
  }
  const Shape& shape_of(size_t node) const { return nodes[node].shape; }
  /// The node whose grid this one's values lie on, if that has one: pooling passes codes on.
  size_t source_of(size_t node) const {
    return nodes[node].op == Op::kMaxPool ? source_of(nodes[node].input) : node;
  }
  const std::optional<Grid>& grid_of(size_t node) const { return nodes[source_of(node)].grid; }
  bool has(Op op) const { return std::ranges::count(nodes, op, &Node::op) != 0; }
  size_t readers_of(size_t node) const;
  /// A graph in which add(made, node, its number here) stands in for each node, and returns its own number.
  /// The node's inputs are already those of `made`.
  Graph rebuilt(FunctionRef<size_t(Graph& made, Node node, size_t index)> add) const;
  cpu::ConvolutionShape convolution_of(const Node& node) const;

  uint64_t parameters() const;
  uint64_t stored_bytes() const;
  /// "f32", "int8" or "int4": the fewest bits of any matrix.
  std::string_view form() const;
  /// With every matrix rounded as it is read, and activations as they arrive.
  Graph with_dynamic_rounding(int bits) const;
  /// `bits` is 8, 4, or 7 for bytes in long runs. Tables, a picture's first convolution, depthwise ones and
  /// the last layer keep 8: they are few or frail.
  Rounding rounding_for(size_t node, int bits) const;

  std::vector<Node> nodes;
  size_t features = 0;           ///< The node that `embed` gives.
  std::optional<size_t> logits;  ///< The last node, if the model labels an item or its tokens.
};

}  // namespace zubda::encoders
