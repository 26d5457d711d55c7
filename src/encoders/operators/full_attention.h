#pragma once

#include "encoders/operators/convolution.h"

namespace zubda::cpu {

/// Attention in which every token sees all of its sequence.
struct FullAttention {
  size_t heads;
  size_t head_dim;
  bool first_only;  ///< One row of output for each sequence: its first token's.
};

/// Of each thread's scratch, for sequences of up to `tokens`.
size_t attention_bytes(const FullAttention& attention, size_t tokens);

/// A row of `in` has the queries, the keys, then the values. Sequence i is the rows from starts[i] to
/// starts[i + 1].
void attend_fully(Workers& workers, const FullAttention& attention, std::span<const size_t> starts,
                  const EncoderRows& in, const EncoderRows& out);

}  // namespace zubda::cpu
