#pragma once

#include "formats/entropy/rans.h"

namespace zubda::rans {

using States = std::array<uint32_t, kStates>;
/// By symbol: start << 16 | frequency.
using EncodeTable = std::array<uint32_t, 256>;
/// By slot: frequency << 20 | (slot - start) << 8 | symbol.
using DecodeTable = std::array<uint32_t, kScale>;

// These code as many whole rounds of 32 symbols as this CPU's SIMD unit can, and leave the rest to scalar
// code.

/// Takes rounds from the end of `symbols`, writing words downward from `words`. Returns the symbols left.
size_t encode_rounds(std::span<const uint8_t> symbols, const EncodeTable& table, States& states,
                     std::byte*& words);
/// Returns the symbols written.
size_t decode_rounds(std::span<const std::byte>& words, const DecodeTable& table, States& states,
                     std::span<uint8_t> symbols);

}  // namespace zubda::rans
