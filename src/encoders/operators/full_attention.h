#pragma once

#include "encoders/operators/convolution.h"

namespace zubda::cpu {

/// Added to attention's scores: [head][a key's place less the query's, from -reach to reach]. Keys farther
/// away get the value at the end.
struct DistanceBias {
  size_t reach() const { return table.size() / heads / 2; }
  /// Adds it, times `factor`, to one query's scores.
  void add_to(std::span<float> scores, size_t head, size_t query, float factor) const;

  std::span<const float> table = {};  ///< Empty for none.
  size_t heads = 1;
};

/// Attention in which every token sees all of its sequence.
struct FullAttention {
  size_t heads;
  size_t head_dim;
  bool first_only;  ///< One row of output for each sequence: its first token's.
  DistanceBias bias = {};
};

/// Of each thread's scratch, for sequences of up to `tokens`.
size_t attention_bytes(const FullAttention& attention, size_t tokens);

/// A row of `in` has the queries, the keys, then the values. Sequence i is the rows from starts[i] to
/// starts[i + 1].
void attend_fully(Workers& workers, const FullAttention& attention, std::span<const size_t> starts,
                  const EncoderRows& in, const EncoderRows& out);

}  // namespace zubda::cpu
