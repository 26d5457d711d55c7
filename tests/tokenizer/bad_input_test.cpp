#include <gtest/gtest.h>

#include "support/fails_with.h"
#include "tokenizer/sample.h"

namespace zubda::testing {
namespace {

struct BadFile {
  std::string_view members;
  std::string_view field;
  std::string_view problem;
};

TEST(TokenizerInput, NamesTheWayOutOfAFolderWithoutTheFile) {
  const ScratchFolder folder;
  const auto load = [&] { Tokenizer::load(*open_source(folder.path())); };
  EXPECT_TRUE(fails_with(load, {folder.path().string(), "no tokenizer.json"}));
  folder.write("vocab.json", "{}");
  EXPECT_TRUE(fails_with(load, {"vocab.json", "save_pretrained"}));
  folder.write("tokenizer.model", "");
  EXPECT_TRUE(fails_with(load, {"tokenizer.model", "save_pretrained"}));
  folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(fails_with(load, {"tokenizer.json", "git lfs pull"}));
  folder.write("tokenizer.json", R"({"model": {"vocab)");
  EXPECT_TRUE(fails_with(load, {"tokenizer.json", "not valid JSON"}));
}

TEST(TokenizerInput, RefusesStepsByName) {
  constexpr BadFile kFiles[] = {
      {R"(, "normalizer": {"type": "Nmt"})", "normalizer.type", "Nmt"},
      {R"(, "normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"})", "charsmap",
       "damaged"},
      {R"(, "normalizer": {"type": "Replace", "pattern": {"String": ""}, "content": ""})", "String", "empty"},
      {R"(, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]})",
       "pretokenizers[0].type", "Whitespace"},
      {R"(, "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "Twice"})", "behavior",
       "Twice"},
      {R"(, "pre_tokenizer": {"type": "Metaspace", "replacement": "ab"})", "replacement", "one character"},
      {R"(, "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"})",
       "prepend_scheme", "last"},
      {R"(, "decoder": {"type": "CTC"})", "decoder.type", "CTC"},
      {R"(, "decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteFallback"}]})",
       "decoders[1]", "before Fuse"},
      {R"(, "post_processor": {"type": "Reversing"})", "post_processor.type", "Reversing"},
      {R"(, "post_processor": {"type": "BertProcessing", "cls": ["a"]})", "post_processor.cls", "its id"},
      {R"(, "post_processor": {"type": "TemplateProcessing", "single": []})", "single", "exactly once"},
      {R"(, "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}],
                               "special_tokens": {"x": {"ids": [13]}}})",
       "x.ids[0]", "0 to 12"},
      {R"(, "added_tokens": [{"content": "x"}])", "added_tokens[0].special", "missing"},
      {R"(, "model": {"vocab": {"a": 0}})", "model", "only BPE"},
      {R"(, "model": {"vocab": [["a", 0.5], ["b"]]})", "model.vocab", "entry 1"},
      {R"(, "model": {"vocab": [["a", "b"]]})", "model.vocab", "not a number"},
      {R"(, "model": {"vocab": [["a", 0.5]], "unk_id": 1})", "model.unk_id", "0 to 0"},
  };
  for (const BadFile& file : kFiles) {
    EXPECT_TRUE(fails_with([&] { load_sample(file.members); }, {"tokenizer.json", file.field, file.problem}));
  }
}

TEST(TokenizerInput, RefusesBadModels) {
  constexpr BadFile kFiles[] = {
      {R"(, "type": "WordLevel")", "model.type", "WordLevel"},
      {R"(, "dropout": 0.1)", "model.dropout", "null"},
      {R"(, "end_of_word_suffix": "</w>")", "model.end_of_word_suffix", "</w>"},
      {R"(, "vocab": {})", "model.vocab", "no tokens"},
      {R"(, "vocab": {"a": -1})", "model.vocab", "-1"},
      {R"(, "vocab": {"a": 4000000000})", "model.vocab", "4194303"},
      {R"(, "merges": ["a a a"])", "model.merges", "not a pair"},
      {R"(, "merges": [["a", 1]])", "model.merges", "not a pair"},
      {R"(, "merges": ["a b"])", "model.merges", "ab"},
  };
  for (const BadFile& file : kFiles) {
    EXPECT_TRUE(
        fails_with([&] { load_sample("", file.members); }, {"tokenizer.json", file.field, file.problem}));
  }
}

TEST(TokenizerInput, RefusesRegularExpressionsThatPcre2WouldReadDifferently) {
  for (const std::string_view regex :
       {R"(\\h)", R"(\\b)", R"(\\p{Greek})", "[^a&&[b]]", "[a&&[b]c]", R"([\\P{L}])", R"(\\xE9)", R"(a\\)",
        "[a&&b]", "[[:alpha:]]", "(?m:.)", "(?i)a", "a{,2}", "a{2}?", "a{1,2}+", "(*F)"}) {
    EXPECT_TRUE(fails_with([&] { load_sample(split_at(regex)); }, {"pattern.Regex", "not supported"}))
        << regex;
  }
  EXPECT_TRUE(fails_with([] { load_sample(split_at("(a")); }, {"pattern.Regex", "not a valid"}));
}

TEST(TokenizerInput, BoundsTheNumberOfSteps) {
  std::string steps = R"(, "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"})";
  for (int i = 0; i < 32; ++i) steps += R"(, {"type": "NFC"})";
  EXPECT_TRUE(fails_with([&] { load_sample(steps + "]}"); }, {"normalizer", "more than 32 steps"}));
}

TEST(TokenizerInput, RefusesTextThatItCannotEncode) {
  const ByteRange beyond{1, 3};
  EXPECT_TRUE(fails_with([] { load_sample().encode("ab\xC3"); }, {"UTF-8", "byte 2"}));
  EXPECT_TRUE(fails_with([&] { load_sample().encode("ab", std::span(&beyond, 1)); }, {"[1, 3)", "2 bytes"}));
  EXPECT_TRUE(fails_with([] { load_sample("", R"(, "unk_token": "?")").encode("z"); }, {"unk_token", "z"}));
  EXPECT_TRUE(fails_with([] { load_sample(split_at("(a|aa)+$")).encode(std::string(100, 'a') + "b"); },
                         {"backtracks"}));
}

}  // namespace
}  // namespace zubda::testing
