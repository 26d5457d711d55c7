#pragma once

#include "formats/entropy/rans.h"

namespace zubda::rans {

using States = std::array<uint32_t, kStates>;
/// By symbol: start << 16 | frequency.
using EncodeTable = std::array<uint32_t, 256>;
/// By slot: frequency << 20 | (slot - start) << 8 | symbol.
using DecodeTable = std::array<uint32_t, kScale>;

/// Codes a symbol into each of a vector of states, none of them full.
template <typename Lanes>
[[gnu::always_inline]] inline void push_symbols(Lanes& state, const Lanes& frequency, const Lanes& start) {
  using Signed = decltype(state < frequency);
  using Floats [[gnu::vector_size(sizeof(Lanes))]] = float;
  // The quotient is under 2^20, so a float estimate that leans low is at most one short; halving the state to
  // make it signed can cost one more.
  const Floats scale = (2 - 0x1p-20F) / __builtin_convertvector(Signed(frequency), Floats);
  const auto estimate =
      Lanes(__builtin_convertvector(__builtin_convertvector(Signed(state >> 1), Floats) * scale, Signed));
  const Lanes remainder = state - estimate * frequency;
  const Lanes step = kScale - frequency;
  const Lanes once = step & Lanes(Signed(frequency - 1 - remainder) >> 31);
  const Lanes twice = step & Lanes(Signed(2 * frequency - 1 - remainder) >> 31);
  state = (estimate << kScaleBits) + start + remainder + once + twice;
}

// These code as many whole rounds of 32 symbols as this CPU's SIMD unit can, and leave the rest to scalar
// code. They exist only on x86-64.

/// Takes rounds from the end of `symbols`, writing words downward from `words`. Returns the symbols left.
size_t encode_rounds(std::span<const uint8_t> symbols, const EncodeTable& table, States& states,
                     std::byte*& words);
/// Returns the symbols written.
size_t decode_rounds(std::span<const std::byte>& words, const DecodeTable& table, States& states,
                     std::span<uint8_t> symbols);

/// The same, with every table in registers. That takes AVX-512 with VBMI2, and at most 64
/// different symbols, which covers the exponents of BF16 and F32 weights. Otherwise these code nothing.
namespace avx512 {
size_t encode_rounds(std::span<const uint8_t> symbols, const Frequencies& frequencies, States& states,
                     std::byte*& words);
size_t decode_rounds(std::span<const std::byte>& words, const Frequencies& frequencies, States& states,
                     std::span<uint8_t> symbols);
}  // namespace avx512

}  // namespace zubda::rans
