#include "formats/entropy/plane.h"

#include <algorithm>

#include "base/bits.h"
#include "base/wide_vectors.h"
#include "formats/entropy/entropy.h"
#include "formats/entropy/rans.h"

namespace zubda {
namespace {

enum Mode : uint8_t { kConstant = 0, kPlain = 1, kCoded = 2 };
constexpr int kFoldedBits = 7;

size_t plain_bytes(size_t count, int bits) { return bits == kFoldedBits ? count - count / 8 : count; }

void append_bytes(std::vector<std::byte>& out, std::initializer_list<size_t> bytes) {
  for (const size_t byte : bytes) out.push_back(static_cast<std::byte>(byte));
}

void fold(const uint8_t* __restrict values, size_t count, uint8_t* __restrict out) {
  const size_t n = count / 8;
  for (size_t bit = 0; bit < 7; ++bit) {
    const uint8_t mask = 1U << bit;
    for (size_t i = 0; i < n; ++i)
      out[bit * n + i] = values[bit * n + i] | ((values[7 * n + i] & mask) != 0 ? 0x80 : 0);
  }
  std::copy(values + 8 * n, values + count, out + 7 * n);
}

void unfold(const uint8_t* __restrict in, size_t count, uint8_t* __restrict values) {
  const size_t n = count / 8;
  for (size_t i = 0; i < 7 * n; ++i) values[i] = in[i] & 0x7F;
  for (size_t i = 0; i < n; ++i) {
    uint8_t value = 0;
#pragma GCC unroll 7
    for (size_t bit = 0; bit < 7; ++bit) value |= static_cast<int8_t>(in[bit * n + i]) < 0 ? 1U << bit : 0;
    values[7 * n + i] = value;
  }
  std::copy_n(in + 7 * n, count % 8, values + 8 * n);
}

/// Mantissas are mostly noise. A sample tells, at a fraction of the cost of counting.
bool looks_compressible(std::span<const uint8_t> values, int bits) {
  constexpr size_t kSamples = 4096;
  constexpr double kLeastGain = 0.15;
  rans::Counts counts{};
  for (size_t at = 0; at < values.size(); at += values.size() / kSamples | 1) ++counts[values[at]];
  return entropy_of(counts) < (bits == kFoldedBits ? bits : 8) - kLeastGain;
}

void append_coded(std::span<const uint8_t> values, std::vector<std::byte>& scratch,
                  std::vector<std::byte>& out) {
  const rans::Frequencies frequencies = rans::normalize(rans::count_symbols(values));
  size_t first = 0;
  size_t last = frequencies.size() - 1;
  while (frequencies[first] == 0) ++first;
  while (frequencies[last] == 0) --last;
  append_bytes(out, {kCoded, first, last});
  for (size_t symbol = first; symbol <= last; ++symbol) {
    const size_t frequency = frequencies[symbol];
    frequency < 0x80 ? append_bytes(out, {frequency}) : append_bytes(out, {frequency | 0x80, frequency >> 7});
  }
  scratch.resize(std::max(scratch.size(), rans::max_encoded_bytes(values.size())));
  const std::span<const std::byte> stream = rans::encode(values, frequencies, scratch);
  append_bytes(out, {stream.size(), stream.size() >> 8, stream.size() >> 16, stream.size() >> 24});
  out.insert(out.end(), stream.begin(), stream.end());
}

/// Reading beyond the end gives zeros, and clears `ok`.
struct Cursor {
  std::span<const std::byte> take(size_t count) {
    ok = ok && count <= in.size();
    const auto taken = in.first(ok ? count : 0);
    in = in.subspan(taken.size());
    return taken;
  }
  template <typename T = uint8_t>
  T next() {
    const auto bytes = take(sizeof(T));
    return ok ? load<T>(bytes.data()) : 0;
  }

  std::span<const std::byte>& in;
  bool ok = true;
};

bool read_coded(Cursor& cursor, std::span<uint8_t> values) {
  rans::Frequencies frequencies{};
  const size_t first = cursor.next();
  const size_t last = cursor.next();
  for (size_t symbol = first; symbol <= last; ++symbol) {
    const uint8_t low = cursor.next();
    frequencies[symbol] = low < 0x80 ? low : (low & 0x7F) | cursor.next() << 7;
  }
  const auto stream = cursor.take(cursor.next<uint32_t>());
  return cursor.ok && rans::decode(stream, frequencies, values);
}

}  // namespace

void append_plane(std::span<const uint8_t> values, int bits, std::vector<std::byte>& scratch,
                  std::vector<std::byte>& out) {
  if (std::memcmp(values.data(), values.data() + 1, values.size() - 1) == 0)
    return append_bytes(out, {kConstant, values[0]});
  const size_t start = out.size();
  const size_t plain_end = start + 1 + plain_bytes(values.size(), bits);
  if (looks_compressible(values, bits)) {
    append_coded(values, scratch, out);
    if (out.size() < plain_end) return;
  }
  out.resize(plain_end);
  out[start] = std::byte{kPlain};
  auto* plain = reinterpret_cast<uint8_t*>(&out[start + 1]);
  bits == kFoldedBits ? with_wide_vectors([=] { fold(values.data(), values.size(), plain); })
                      : void(std::ranges::copy(values, plain));
}

bool read_plane(std::span<const std::byte>& in, int bits, std::span<uint8_t> values) {
  Cursor cursor{in};
  switch (cursor.next()) {
    case kConstant: std::memset(values.data(), cursor.next(), values.size()); return cursor.ok;
    case kCoded: return read_coded(cursor, values);
    case kPlain: break;
    default: return false;
  }
  const auto* plain = reinterpret_cast<const uint8_t*>(cursor.take(plain_bytes(values.size(), bits)).data());
  if (!cursor.ok) return false;
  bits == kFoldedBits ? with_wide_vectors([=] { unfold(plain, values.size(), values.data()); })
                      : void(std::copy_n(plain, values.size(), values.data()));
  return true;
}

}  // namespace zubda
