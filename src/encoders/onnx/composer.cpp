#include "encoders/onnx/composer.h"

#include "base/error.h"

namespace zubda::encoders::onnx {

Weights repeated_row(std::vector<float> row) {
  const size_t width = row.size();
  return {kMaxTokens, width, kFloatBits, [row = std::move(row)](size_t /*first*/, size_t count) {
            WeightRows rows;
            while (count-- > 0) rows.values.insert(rows.values.end(), row.begin(), row.end());
            return rows;
          }};
}

size_t Composer::add(Node node) try { return graph_.add(std::move(node)); } catch (const Error& error) {
  fail("is not supported here, since {}", error.what());
}

bool Composer::is_linear(size_t node) const {
  const Node& made = (*this)[node];
  return made.op == Op::kConvolve && !made.residual && made.activation == Activation::kNone;
}

size_t Composer::scale_and_shift(size_t node, const std::vector<float>& gain,
                                 const std::vector<float>& bias) {
  Node made = (*this)[node];
  const size_t width = made.shape.channels;
  if (gain.size() != width || bias.size() != width) fail("has weights that do not fit its input");
  if (made.op != Op::kNormalize && !is_linear(node)) {
    // A picture's three colours cannot be taken one by one.
    const size_t groups = made.shape.stride % cpu::kChannelMultiple == 0 ? width : 1;
    std::vector<float> ones(width * width / groups);
    for (size_t i = 0; i < width; ++i) ones[i * (groups == 1 ? width + 1 : 1)] = 1;
    made = {.op = Op::kConvolve,
            .name = "scale",
            .input = node,
            .weights = Weights::holding({ones}, width, {kFloatBits}),
            .bias = std::vector<float>(width),
            .groups = groups};
  }
  if (made.op == Op::kConvolve && std::ranges::count(gain, 1.0F) != std::ssize(gain))
    made.weights = made.weights.scaled(gain);
  for (size_t i = 0; i < made.gain.size(); ++i) made.gain[i] *= gain[i];
  for (size_t i = 0; i < width; ++i) made.bias[i] = made.bias[i] * gain[i] + bias[i];
  return add(std::move(made));
}

size_t Composer::activate(size_t node, Activation activation) {
  if (activation == Activation::kNone) return node;
  if (activation == Activation::kTanh) return add({.op = Op::kTanh, .input = node});
  Node made = (*this)[node];
  if ((made.op != Op::kConvolve && made.op != Op::kRound) || made.activation != Activation::kNone)
    made = {.op = Op::kRound, .input = node};
  made.activation = activation;
  return add(std::move(made));
}

size_t Composer::sum(size_t first, size_t second) {
  const size_t later = std::max(first, second);
  Node made = is_linear(later) ? (*this)[later] : Node{.op = Op::kRound, .input = later};
  made.residual = std::min(first, second);
  return add(std::move(made));
}

size_t Composer::add_table(size_t node, const Weights& table, const std::vector<float>& second_type) {
  Node made = (*this)[node];
  if (table.columns != made.shape.channels || made.shape.kind != Shape::Kind::kTokens)
    fail("adds a table that does not fit");
  if (made.op == Op::kPosition) {
    made.weights = made.weights.some_rows(0, std::min(made.weights.rows, table.rows))
                       .changed([table](size_t row, std::span<float> values) {
                         const std::vector<float> more = table.read(row, 1).values;
                         for (size_t i = 0; i < values.size(); ++i) values[i] += more[i];
                       });
  } else {
    made = {.op = Op::kPosition, .name = "positions", .input = node, .weights = table};
  }
  if (!second_type.empty() && !made.bias.empty()) fail("adds token types twice");
  if (!second_type.empty()) made.bias = second_type;
  return add(std::move(made));
}

size_t Composer::attend(Node node, std::span<const Part> parts, size_t width, float query_scale) {
  Node joined = {
      .op = Op::kConvolve, .name = (*this)[parts[0].node].name, .input = (*this)[parts[0].node].input};
  std::vector<Weights> matrices;
  for (const Part& part : parts) {
    const Node& layer = (*this)[part.node];
    if (!is_linear(part.node) || layer.groups != 1 || layer.input != joined.input ||
        part.first + width > layer.weights.rows)
      fail("is attention whose queries, keys and values do not come straight from one input");
    const float scale = matrices.empty() ? query_scale : 1;
    const Weights rows = layer.weights.some_rows(part.first, width);
    matrices.push_back(scale == 1 ? rows : rows.scaled(std::vector(width, scale)));
    for (const float bias : std::span(layer.bias).subspan(part.first, width))
      joined.bias.push_back(bias * scale);
  }
  joined.weights = Weights::stacked(matrices);
  node.input = add(std::move(joined));
  return last_attention_ = add(std::move(node));
}

size_t Composer::first_token(size_t node) {
  if (first_tokens_.contains(node)) return first_tokens_[node];
  Node made = (*this)[node];
  if (node == last_attention_) {
    made.first_only = true;
  } else if (node > last_attention_ &&
             (made.op == Op::kNormalize || made.op == Op::kRound || made.op == Op::kConvolve)) {
    made.input = first_token(made.input);
    if (made.residual) made.residual = first_token(*made.residual);
  } else {
    made = {.op = Op::kFirst, .input = node};
  }
  return first_tokens_[node] = add(std::move(made));
}

Graph Composer::finish(size_t features, std::optional<size_t> logits, size_t most_tokens) const {
  Graph all = graph_;
  all.features = features;
  all.logits = logits;
  std::vector<bool> is_read(all.nodes.size());
  is_read[0] = is_read[features] = is_read[logits.value_or(features)] = true;
  for (size_t index = all.nodes.size(); index-- > 0;) {
    const Node& node = all.nodes[index];
    if (!is_read[index]) continue;
    is_read[node.input] = is_read[node.residual.value_or(0)] = true;
    if (node.op == Op::kPosition) most_tokens = std::min(most_tokens, node.weights.rows);
  }
  return all.rebuilt([&](Graph& made, Node node, size_t index) {
    if (node.op == Op::kEmbed) node.shape.height = most_tokens;
    return is_read[index] ? made.add(std::move(node)) : 0;
  });
}

}  // namespace zubda::encoders::onnx
