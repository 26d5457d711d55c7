#pragma once

#include <map>

#include "encoders/operators/full_attention.h"
#include "encoders/running/model.h"

// The operations of a graph that multiply by no weights.
namespace zubda::encoders {

/// Items that run together. Each has its own rows, so none depends on another, and none is padded.
class Batch {
 public:
  Batch(const Graph& graph, std::span<const Item> all_items);

  /// Where each item's rows begin in a node of this shape; then their number.
  std::span<const size_t> starts(const Shape& shape) const;
  size_t rows(const Shape& shape) const { return starts(shape).back(); }

  std::span<const Item> items;

 private:
  std::vector<size_t> token_starts_;                   ///< Of texts.
  std::map<size_t, std::vector<size_t>> even_starts_;  ///< By the rows of an item.
};

inline cpu::FullAttention attention_of(const Node& node) {
  return {node.heads, node.shape.channels / node.heads, node.first_only, {node.bias, node.heads}};
}

/// Of kRotate: the cosines, then the sines.
std::vector<float> turn_at(const Node& node, size_t place);
/// The head of its input from which it makes one of its own.
inline size_t rotated_head(const Node& node, size_t head) {
  return head < node.heads ? head : node.heads + (head - node.heads) / (node.heads / node.groups);
}

/// Any node that cannot round. `in_shape` and `in` are unused for the first.
void run_step(cpu::Workers& workers, const Batch& batch, const Node& node, const Shape& in_shape,
              const cpu::EncoderRows& in, const cpu::EncoderRows& out);

}  // namespace zubda::encoders
