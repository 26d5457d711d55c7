#include "text/grammar/matcher.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <random>

#include "support/fails_with.h"
#include "support/scratch_folder.h"
#include "text/grammar/schema.h"
#include "zubda/interrupt.h"

namespace zubda::grammar {
namespace {

/// Every text of up to 12 letters a and b, and some of JSON's marks.
Tokenizer many_words() {
  std::vector<std::string> words = {"a", "b"};
  for (size_t index = 0; words[index].size() < 12; ++index) {
    for (const char letter : {'a', 'b'}) words.push_back(words[index] + letter);
  }
  words.insert(words.end(), {"\"", "[", "]", ",", "\",\""});
  Json::Object vocabulary;
  for (const std::string& word : words) vocabulary.emplace_back(word, vocabulary.size());
  const testing::ScratchFolder folder;
  folder.write("tokenizer.json",
               R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE", "merges": [], "vocab": )" +
                   Json(vocabulary).dump() + "}}");
  return Tokenizer::load(*open_source(folder.path()));
}

std::shared_ptr<const Automaton> compiled(std::string_view schema) {
  return compile_schema({Json::parse(schema, ""), "the schema"});
}

size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST(Matcher, StaysRightAndSmallWhenItsTableOverflows) {
  const Tokenizer tokenizer = many_words();
  const Spellings spellings(tokenizer);
  // The matcher must tell apart every way to place an a among the last 14 letters.
  const auto language = compiled(R"({"items": {"pattern": "^[ab]*a[ab]{13}$"}})");
  const size_t before = heap_bytes();
  Matcher matcher(language);
  ASSERT_TRUE(matcher.advance("[\""));
  std::minstd_rand random(1);
  std::string letters;
  for (int step = 0; step < 30; ++step) {
    const size_t may_close = letters.size() >= 14 && letters[letters.size() - 14] == 'a' ? 2 : 0;
    ASSERT_EQ(matcher.allowed(spellings).size(), 8190 + may_close) << letters;
    ASSERT_LT(heap_bytes(), before + Matcher::kMostBytes - 300'000 * sizeof(TokenId));
    const std::string word = tokenizer.bytes_of(static_cast<TokenId>(random() % 8190));
    ASSERT_TRUE(matcher.advance(word));
    letters += word;
  }
  EXPECT_TRUE(matcher.advance("abbbbbbbbbbbbb\"]") && matcher.must_end());
}

TEST(Matcher, DropsTheFramesOfALongAnswer) {
  const auto language = compiled(R"({"items": {"items": {"maxLength": 3}}, "maxItems": 50000})");
  const size_t before = heap_bytes();
  Matcher matcher(language);
  ASSERT_TRUE(matcher.advance("["));
  for (int item = 1; item < 50'000; ++item) ASSERT_TRUE(matcher.advance("[\"ab\"],"));
  EXPECT_LT(heap_bytes(), before + Matcher::kMostBytes - 300'000 * sizeof(TokenId));
  EXPECT_TRUE(matcher.advance("[]"));
  EXPECT_FALSE(Matcher(matcher).advance(","));
  EXPECT_TRUE(matcher.advance("]") && matcher.may_end());
}

TEST(Matcher, NamesWhatItCannotFollow) {
  Matcher deep(compiled("{}"));
  EXPECT_TRUE(testing::fails_with([&] { deep.advance(std::string(2000, '[')); }, {"nests too deeply"}));
  Matcher wide(compiled(R"({"pattern": "a.{3000}b"})"));
  EXPECT_TRUE(testing::fails_with([&] { wide.advance('"' + std::string(3000, 'a')); }, {"too many ways"}));
}

TEST(Schema, StopsCompilingWhenAsked) {
  const InterruptCheck check([] { return true; });
  EXPECT_THROW(compiled(R"({"pattern": "^a{9000}$"})"), Interrupted);
}

}  // namespace
}  // namespace zubda::grammar
