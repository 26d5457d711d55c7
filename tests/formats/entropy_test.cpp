#include <gtest/gtest.h>

#include <numeric>

#include "formats/entropy/chunk_coder.h"
#include "formats/entropy/entropy.h"
#include "formats/entropy/rans.h"
#include "formats/run.h"
#include "support/random_weights.h"

namespace zubda::testing {
namespace {

using Bytes = std::vector<std::byte>;

Bytes copy_of(std::span<const std::byte> bytes) { return {bytes.begin(), bytes.end()}; }

std::vector<uint8_t> skewed_symbols(size_t count, double skew) {
  std::mt19937 random(count);
  std::geometric_distribution<int> draw(skew);
  std::vector<uint8_t> symbols = {0, 255};
  while (symbols.size() < count) symbols.push_back(draw(random));
  return symbols;
}

/// Returns the stream's size.
size_t expect_every_method_to_agree(const std::vector<uint8_t>& symbols) {
  const rans::Frequencies frequencies = rans::normalize(rans::count_symbols(symbols));
  Bytes room(rans::max_encoded_bytes(symbols.size()));
  const Bytes stream = copy_of(rans::encode(symbols, frequencies, room, rans::Method::kScalar));
  for (const rans::Method method : {rans::Method::kFastest, rans::Method::kAvx2, rans::Method::kScalar}) {
    EXPECT_TRUE(stream == copy_of(rans::encode(symbols, frequencies, room, method)));
    std::vector<uint8_t> decoded(symbols.size());
    EXPECT_TRUE(rans::decode(stream, frequencies, decoded, method));
    EXPECT_TRUE(decoded == symbols);
    EXPECT_FALSE(rans::decode(std::span(stream).first(stream.size() - 2), frequencies, decoded, method));
  }
  return stream.size();
}

TEST(Rans, SimdAndScalarAgreeAndComeCloseToTheEntropy) {
  for (const size_t count : {2, 31, 32, 33, 1000, 1025, 100'003}) {
    for (const double skew : {0.001, 0.05, 0.2, 0.5, 0.9999}) {
      SCOPED_TRACE(::testing::Message() << count << " " << skew);
      const std::vector<uint8_t> symbols = skewed_symbols(count, skew);
      EXPECT_LT(expect_every_method_to_agree(symbols),
                130 + (entropy_of(rans::count_symbols(symbols)) + 0.03) * count / 8);
    }
  }
}

// Tables in registers have room for 64 symbols.
TEST(Rans, MethodsAgreeForAlphabetsOfEverySize) {
  std::mt19937 random(1);
  std::vector<uint8_t> alphabet(256);
  std::iota(alphabet.begin(), alphabet.end(), 0);
  for (size_t size = 2; size <= 70; ++size) {
    SCOPED_TRACE(size);
    std::shuffle(alphabet.begin(), alphabet.end(), random);
    std::vector<uint8_t> symbols(alphabet.data(), alphabet.data() + size);
    std::geometric_distribution<size_t> draw(size % 2 == 0 ? 0.02 : 0.3);
    while (symbols.size() < 20'000) symbols.push_back(alphabet[draw(random) % size]);
    std::shuffle(symbols.begin(), symbols.end(), random);
    expect_every_method_to_agree(symbols);
  }
}

TEST(ChunkCoder, KeepsEveryPatternOfEveryType) {
  const std::vector<uint16_t> bits = bf16_with_every_pattern(600'002, 1);
  const auto values = std::as_bytes(std::span(bits));
  ChunkCoder coder;
  for (const DType type : {DType::kBF16, DType::kF16, DType::kF32, DType::kF8E4M3}) {
    const Bytes coded = copy_of(coder.encode(type, values));
    ASSERT_LT(coded.size(), values.size());
    Bytes decoded(values.size());
    ASSERT_TRUE(coder.decode(type, coded, decoded));
    EXPECT_TRUE(std::ranges::equal(decoded, values)) << dtype_name(type);
  }
}

// A checksum stops accidents before these decoders, but a file can be made to match its checksums.
TEST(ChunkCoder, RefusesOrSurvivesChangedChunks) {
  const std::vector<uint16_t> bits = normal_bf16(3000, 2);
  ChunkCoder coder;
  const Bytes coded = copy_of(coder.encode(DType::kBF16, std::as_bytes(std::span(bits))));
  Bytes decoded(2 * bits.size());
  size_t refused = 0;
  for (size_t at = 0; at < coded.size(); at += at < 300 ? 1 : 37) {
    EXPECT_FALSE(coder.decode(DType::kBF16, copy_of(std::span(coded).first(at)), decoded));
    Bytes changed = coded;
    changed[at] ^= std::byte{0xA5};
    refused += coder.decode(DType::kBF16, changed, decoded) ? 0 : 1;
  }
  EXPECT_GT(refused, 250U);
}

TEST(Run, RefusesOrSurvivesChangedRuns) {
  const RunLayout layout(DType::kBF16, 40, 75);
  const std::vector<uint16_t> bits = normal_bf16(layout.rows * layout.columns, 3);
  const auto rows_at = [&](size_t first, size_t /*count*/) {
    return reinterpret_cast<const std::byte*>(&bits[first * layout.columns]);
  };
  Bytes run(layout.max_run_bytes(0));
  run.resize(encode_run(layout, 0, *lossless_format(layout.type), rows_at, run.data()));
  ASSERT_TRUE(is_valid_run(layout, 0, run));
  EXPECT_FALSE(is_valid_run(layout, 0, std::span(run).first(run.size() - kCacheLineBytes)));
  Bytes decoded(2 * bits.size());
  size_t refused = 0;
  for (size_t at = 0; at < run.size(); ++at) {
    Bytes changed = run;
    changed[at] ^= std::byte{0xC1};
    is_valid_run(layout, 0, changed) ? decode_run(layout, 0, changed.data(), decoded.data())
                                     : void(++refused);
  }
  EXPECT_GT(refused, 8U);
}

}  // namespace
}  // namespace zubda::testing
