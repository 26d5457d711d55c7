#pragma once

#include "formats/quant/rounding.h"

/// Trellis-coded quantization (Marcellin and Fischer, 1990) on Ungerboeck's code of 8 states. A row's 64
/// codes in a group are one sequence, in the order of column_at_step(). With u[t] the lowest bit of code t,
/// and 0 before the first, code t stands for the level whose index is
///
///   2 * (code[t] ^ u[t - 1] ^ u[t - 3]) + u[t - 2]
///
/// So a decoder needs no loop, while the encoder chooses among all sequences at once.
namespace zubda::quant {

/// The lowest bits of the last three codes, the latest in bit 0.
struct TrellisState {
  static constexpr unsigned kCount = 8;

  constexpr unsigned index_of(unsigned code) const { return 2 * (code ^ flip()) + (bits >> 1 & 1); }
  constexpr unsigned code_of(unsigned index) const { return index / 2 ^ flip(); }
  constexpr TrellisState after(unsigned code) const { return {(2 * bits + (code & 1)) % kCount}; }
  constexpr unsigned flip() const { return (bits ^ bits >> 2) & 1; }

  unsigned bits = 0;
};

/// Viterbi's algorithm, at several scales. With feedback, each surviving path passes on its own errors.
void round_in_trellis(const Codebook& book, const GroupValues& weights, const float* row_scales,
                      const Feedback* feedback, const GroupValues& targets, Group& out);

}  // namespace zubda::quant
