#pragma once

#include "formats/entropy/rans_simd.h"

/// Rounds as in rans_simd.h, with every table in registers. That takes AVX-512 with VBMI2, and at most 64
/// different symbols, which covers the exponents of BF16 and F32 weights. Otherwise these code nothing.
namespace zubda::rans::avx512 {

/// Returns the symbols left.
size_t encode_rounds(std::span<const uint8_t> symbols, const Frequencies& frequencies, States& states,
                     std::byte*& words);
/// Returns the symbols written.
size_t decode_rounds(std::span<const std::byte>& words, const Frequencies& frequencies, States& states,
                     std::span<uint8_t> symbols);

}  // namespace zubda::rans::avx512
