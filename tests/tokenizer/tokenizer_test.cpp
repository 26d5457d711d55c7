#include <gtest/gtest.h>

#include <thread>

#include "tokenizer/sample.h"

namespace zubda::testing {
namespace {

Ids encode_with_literal(const Tokenizer& tokenizer, std::string_view text, ByteRange literal) {
  return tokenizer.encode(text, std::span(&literal, 1));
}

TEST(Tokenizer, DescribesItsVocabulary) {
  const Tokenizer tokenizer = load_sample();
  EXPECT_EQ(tokenizer.size(), 13);
  EXPECT_EQ(tokenizer.find("▁a"), kMarkA);
  EXPECT_EQ(tokenizer.find("</s>"), kEos);
  EXPECT_EQ(tokenizer.find("ab"), std::nullopt);
  const std::span<const std::string> special = tokenizer.special_tokens();
  EXPECT_EQ(std::vector(special.begin(), special.end()), (std::vector<std::string>{"<s>", "</s>"}));
}

TEST(Tokenizer, AddsOneBosAndNeverTwo) {
  const Tokenizer tokenizer = load_sample();
  EXPECT_EQ(tokenizer.beginning_token(), kBos);
  EXPECT_EQ(tokenizer.add_special_tokens({}), Ids{kBos});
  EXPECT_EQ(tokenizer.add_special_tokens({kA}), (Ids{kBos, kA}));
  EXPECT_EQ(tokenizer.add_special_tokens({kBos, kA}), (Ids{kBos, kA}));
  EXPECT_EQ(load_sample(R"(, "post_processor": null)").beginning_token(), std::nullopt);
}

TEST(Tokenizer, OnlySpecialTokensThatOverlapALiteralRangeStayText) {
  const Tokenizer tokenizer = load_sample();
  EXPECT_EQ(encode_with_literal(tokenizer, "<s><s><s>", {3, 6}), (Ids{kBos, kLess, kS, kGreater, kBos}));
  EXPECT_EQ(encode_with_literal(tokenizer, "<s>a", {2, 4}), (Ids{kLess, kS, kGreater, kA}));
  EXPECT_EQ(encode_with_literal(tokenizer, "<s>", {1, 1}), Ids{kBos});
}

TEST(Tokenizer, LiteralRangesFollowTheTextThroughTheNormalizer) {
  // Each space grows to three bytes. The sample has no token for "/".
  EXPECT_EQ(encode_with_literal(load_sample(), "  </s></s></s>", {6, 10}),
            (Ids{kMark, kMark, kEos, kLess, kS, kGreater, kEos}));
  // The full-width brackets turn into a special token only once normalized.
  const Tokenizer folding = load_sample(R"(, "normalizer": {"type": "NFKC"})");
  EXPECT_EQ(folding.encode("</s>＜/s＞</s>"), (Ids{kEos, kEos, kEos}));
  EXPECT_EQ(encode_with_literal(folding, "</s>＜/s＞</s>", {4, 12}), (Ids{kEos, kLess, kS, kGreater, kEos}));
}

// Quadratic work on any of these would not end.
TEST(Tokenizer, TakesHugeWords) {
  constexpr size_t kCount = 2'000'000;
  const Tokenizer tokenizer = load_sample(R"(, "normalizer": {"type": "NFC"})" +
                                          split_at(R"( ?\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)"));
  EXPECT_TRUE(tokenizer.encode(std::string(2 * kCount, 'a')) == Ids(kCount, kAa));
  EXPECT_EQ(tokenizer.encode(std::string(kCount, ' ') + "b"), Ids{kB});
  std::string marks;
  while (marks.size() < kCount) marks += "\u0301\u0323";
  EXPECT_EQ(tokenizer.encode(marks + "b"), Ids{kB});
  EXPECT_EQ(
      load_sample(R"(, "normalizer": null)" + split_at(R"(\\s+$)")).encode(std::string(kCount, ' ') + "b"),
      Ids{kB});
}

TEST(Tokenizer, TakesAMatchTooDeepForTheJitStack) {
  EXPECT_TRUE(load_sample(split_at("(a|bb)+")).encode(std::string(100'000, 'a')) == Ids(50'000, kAa));
}

TEST(Tokenizer, ServesThreadsAtOnce) {
  const Tokenizer tokenizer = load_sample(split_at("a+|b"));
  std::string text;
  while (text.size() < 100'000) text += "aaa b<s> aé";
  const Ids expected = tokenizer.encode(text);
  std::vector<Ids> results(3);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Ids& result : results) threads.emplace_back([&] { result = tokenizer.encode(text); });
  }
  for (const Ids& result : results) EXPECT_TRUE(result == expected);
}

TEST(Tokenizer, SkipsASpecialTokenThatTheNormalizerChanges) {
  const Tokenizer tokenizer = load_sample(R"(, "normalizer": {"type": "Prepend", "prepend": "▁"})");
  EXPECT_EQ(tokenizer.decode(Ids{kA, kEos}), "a");
  EXPECT_EQ(tokenizer.decode(Ids{kA, kEos}, /*skip_special=*/false), "a </s>");
}

TEST(StreamDecoder, SkipsSpecialTokensAndIdsWithoutAToken) {
  const Tokenizer tokenizer = load_sample();
  StreamDecoder stream(tokenizer);
  for (const TokenId id : Ids{kBos, kEos, -1, 13, INT32_MAX}) EXPECT_EQ(stream.push(id), "");
  EXPECT_EQ(stream.push(kMarkA), "a");
  EXPECT_EQ(stream.push(kMarkA), " a");
  EXPECT_EQ(stream.finish(), "");
}

TEST(StreamDecoder, ContinuesAPromptWithoutRepeatingIt) {
  const Tokenizer tokenizer = load_sample();
  EXPECT_EQ(StreamDecoder(tokenizer, Ids{kA, kByteLf}).push(kMarkA), " a");
  StreamDecoder within_character(tokenizer, Ids{kByteLf, kByteC3});
  EXPECT_EQ(within_character.push(kByteA9), "");
  EXPECT_EQ(within_character.push(kB), "éb");
}

TEST(StreamDecoder, GivesAByteLevelCharacterAsSoonAsItIsWhole) {
  const Tokenizer tokenizer = load_sample(R"(, "added_tokens": [], "decoder": {"type": "ByteLevel"})",
                                          R"(, "vocab": {"aÃ": 0, "©": 1}, "merges": [])");
  StreamDecoder stream(tokenizer);
  EXPECT_EQ(stream.push(0), "a");
  EXPECT_EQ(stream.push(1), "é");
  EXPECT_EQ(stream.push(0), "a");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

}  // namespace
}  // namespace zubda::testing
