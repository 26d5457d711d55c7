#include "formats/entropy/rans.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/bits.h"
#include "formats/entropy/rans_simd.h"

namespace zubda::rans {

Counts count_symbols(std::span<const uint8_t> symbols) {
  // Several tables, so that a run of one symbol does not wait on its own increments.
  constexpr size_t kTables = 8;
  Counts partial[kTables] = {};
  size_t at = 0;
  for (; at + kTables <= symbols.size(); at += kTables) {
#pragma GCC unroll 8
    for (size_t table = 0; table < kTables; ++table) ++partial[table][symbols[at + table]];
  }
  Counts counts{};
  for (; at < symbols.size(); ++at) ++counts[symbols[at]];
  for (const Counts& table : partial) std::ranges::transform(counts, table, counts.begin(), std::plus());
  return counts;
}

Frequencies normalize(const Counts& counts) {
  const uint64_t total = std::accumulate(counts.begin(), counts.end(), uint64_t{0});
  Frequencies frequencies{};
  uint32_t sum = 0;
  for (size_t symbol = 0; symbol < counts.size(); ++symbol) {
    if (counts[symbol] == 0) continue;
    frequencies[symbol] = std::max<uint64_t>(1, (uint64_t{counts[symbol]} * kScale + total / 2) / total);
    sum += frequencies[symbol];
  }
  // Moving a frequency f by one changes the length by about count / (f +- 1/2): take the best move each time.
  while (sum != kScale) {
    const int step = sum < kScale ? 1 : -1;
    size_t best = 0;
    double best_gain = -1e300;
    for (size_t symbol = 0; symbol < counts.size(); ++symbol) {
      if (frequencies[symbol] == 0 || frequencies[symbol] + step == 0) continue;
      const double gain = step * (counts[symbol] / (frequencies[symbol] + 0.5 * step));
      if (gain > best_gain) std::tie(best, best_gain) = std::pair(symbol, gain);
    }
    frequencies[best] += step;
    sum += step;
  }
  return frequencies;
}

std::span<const std::byte> encode(std::span<const uint8_t> symbols, const Frequencies& frequencies,
                                  std::span<std::byte> out, [[maybe_unused]] Method method) {
  EncodeTable table;
  for (uint32_t symbol = 0, start = 0; symbol < table.size(); start += frequencies[symbol++]) {
    table[symbol] = start << 16 | frequencies[symbol];
  }
  States states;
  states.fill(kLowestState);
  std::byte* words = out.data() + out.size();
  size_t left = symbols.size();
  const auto encode_down_to = [&](size_t stop) {
    while (left > stop) {
      const uint32_t entry = table[symbols[--left]];
      const uint32_t frequency = entry & 0xFFFF;
      uint32_t& state = states[left % kStates];
      if (state >> (32 - kScaleBits) >= frequency) {
        store<uint16_t>(words -= sizeof(uint16_t), state);
        state >>= 16;
      }
      state = (state / frequency << kScaleBits) + state % frequency + (entry >> 16);
    }
  };
  encode_down_to(left / kStates * kStates);
#ifdef __x86_64__
  if (method == Method::kFastest)
    left = avx512::encode_rounds(symbols.first(left), frequencies, states, words);
  if (method != Method::kScalar) left = encode_rounds(symbols.first(left), table, states, words);
#endif
  encode_down_to(0);
  store(words -= sizeof states, states);
  return {words, out.data() + out.size()};
}

bool decode(std::span<const std::byte> stream, const Frequencies& frequencies, std::span<uint8_t> symbols,
            [[maybe_unused]] Method method) {
  if (stream.size() < sizeof(States) ||
      std::accumulate(frequencies.begin(), frequencies.end(), 0U) != kScale ||
      std::ranges::max(frequencies) == kScale)
    return false;
  DecodeTable table;
  for (uint32_t symbol = 0, slot = 0; symbol < frequencies.size(); ++symbol) {
    for (uint32_t i = 0; i < frequencies[symbol]; ++i)
      table[slot++] = uint32_t{frequencies[symbol]} << 20 | i << 8 | symbol;
  }
  auto states = load<States>(stream.data());
  stream = stream.subspan(sizeof states);
  size_t at = 0;
#ifdef __x86_64__
  std::array<std::byte, 4 * kStates> last_words{};
  if (method == Method::kFastest) at = avx512::decode_rounds(stream, frequencies, states, symbols);
  if (method != Method::kScalar) {
    at += decode_rounds(stream, table, states, symbols.subspan(at));
    // A round may read 32 words. The last few words can still hold many symbols, so they get room to be read.
    if (constexpr size_t kRoom = 2 * kStates; stream.size() <= kRoom) {
      std::ranges::copy(stream, last_words.begin());
      std::span<const std::byte> padded(last_words.data(), stream.size() + kRoom);
      at += decode_rounds(padded, table, states, symbols.subspan(at));
      if (padded.size() < kRoom) return false;
      stream = padded.first(padded.size() - kRoom);
    }
  }
#endif
  for (; at < symbols.size(); ++at) {
    uint32_t& state = states[at % kStates];
    const uint32_t entry = table[state % kScale];
    symbols[at] = entry;
    state = (entry >> 20) * (state >> kScaleBits) + (entry >> 8) % kScale;
    if (state >= kLowestState) continue;
    if (stream.size() < sizeof(uint16_t)) return false;
    state = state << 16 | load<uint16_t>(stream.data());
    stream = stream.subspan(sizeof(uint16_t));
  }
  return stream.empty() && std::ranges::count(states, kLowestState) == kStates;
}

}  // namespace zubda::rans
