#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

/// Range asymmetric numeral systems over bytes, with 32 interleaved states so that SIMD lanes can run them.
///
///   u32 states[32], then u16 words. Symbol i uses state i % 32, which decodes and refills as:
///     slot = state % 4096;  symbol = the one whose [start, start + frequency) holds slot
///     state = frequency * (state / 4096) + slot - start;  if state < 2^16: state = state << 16 | next word
///   Every state ends at 2^16.
namespace zubda::rans {

constexpr size_t kStates = 32;
constexpr uint32_t kScaleBits = 12;
constexpr uint32_t kScale = 1 << kScaleBits;
constexpr uint32_t kLowestState = 1 << 16;

using Counts = std::array<uint32_t, 256>;
/// They add up to kScale, and each is below it.
using Frequencies = std::array<uint16_t, 256>;

/// The widest vectors to use, where the CPU has them. All give the same bytes.
enum class Method { kFastest, kAvx2, kScalar };

Counts count_symbols(std::span<const uint8_t> symbols);
/// At least two symbols must occur.
Frequencies normalize(const Counts& counts);

constexpr size_t max_encoded_bytes(size_t symbols) { return 2 * symbols + 4 * kStates + 16; }

/// Fills the end of `out`, which has max_encoded_bytes(), and returns that part.
std::span<const std::byte> encode(std::span<const uint8_t> symbols, const Frequencies& frequencies,
                                  std::span<std::byte> out, Method method = Method::kFastest);

/// False unless `stream` is exactly that many symbols.
bool decode(std::span<const std::byte> stream, const Frequencies& frequencies, std::span<uint8_t> symbols,
            Method method = Method::kFastest);

}  // namespace zubda::rans
