#pragma once

#include <map>

#include "encoders/graph/graph.h"

namespace zubda::encoders::onnx {

/// Makes a graph of small steps. Where a step can join the node before it, that node is copied with the step
/// in it, and finish() drops what nothing reads. Each function returns the node of its result.
class Composer {
 public:
  /// Some of a linear layer's outputs.
  struct Part {
    size_t node;
    size_t first;
  };

  size_t add(Node node);
  const Node& operator[](size_t node) const { return graph_.nodes[node]; }
  bool empty() const { return graph_.nodes.empty(); }
  /// Whether its result is still that of its weights and bias.
  bool is_linear(size_t node) const;

  /// Both are by channel.
  size_t scale_and_shift(size_t node, const std::vector<float>& gain, const std::vector<float>& bias);
  size_t activate(size_t node, Activation activation);
  size_t sum(size_t first, size_t second);
  /// Adds a row for each place, and `second_type`, unless it is empty, to a pair's second text.
  size_t add_table(size_t node, const Weights& table, const std::vector<float>& second_type);
  /// Of queries, keys and values. `node` has all but its input.
  size_t attend(Node node, std::span<const Part> parts, size_t width, float query_scale);
  /// The last layer then works on no other token.
  size_t first_token(size_t node);

  /// For texts, `most_tokens` is lowered to the positions that there are.
  Graph finish(size_t features, std::optional<size_t> logits, size_t most_tokens) const;

 private:
  Graph graph_;
  size_t last_attention_ = SIZE_MAX;
  std::map<size_t, size_t> first_tokens_;
};

/// A table in which every place has this row.
Weights repeated_row(std::vector<float> row);

}  // namespace zubda::encoders::onnx
