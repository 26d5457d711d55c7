#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/scratch_folder.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::testing {

using Ids = std::vector<TokenId>;

enum SampleId : TokenId {
  kBos,
  kEos,
  kMark,
  kA,
  kB,
  kAa,
  kMarkA,
  kLess,
  kS,
  kGreater,
  kByteC3,
  kByteA9,
  kByteLf
};

/// A tiny SentencePiece-style tokenizer. `members` and `model_members` replace those with the same keys, and
/// each begins with a comma.
inline Tokenizer load_sample(std::string_view members = "", std::string_view model_members = "") {
  const ScratchFolder folder;
  folder.write("tokenizer.json", std::string(R"({
    "added_tokens": [
      {"id": 0, "content": "<s>", "special": true, "normalized": false,
       "single_word": false, "lstrip": false, "rstrip": false},
      {"id": 1, "content": "</s>", "special": true, "normalized": true,
       "single_word": false, "lstrip": false, "rstrip": false}],
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "byte_fallback": true, "merges": ["a a", ["▁", "a"]],
      "vocab": {"<s>": 0, "</s>": 1, "▁": 2, "a": 3, "b": 4, "aa": 5, "▁a": 6, "<": 7, "s": 8, ">": 9,
                "<0xC3>": 10, "<0xA9>": 11, "<0x0A>": 12})")
                                     .append(model_members)
                                     .append("}")
                                     .append(members)
                                     .append("}"));
  return Tokenizer::load(*open_source(folder.path()));
}

/// The member for load_sample that splits at a regular expression, given as the inside of a JSON string.
inline std::string split_at(std::string_view regex) {
  return R"(, "pre_tokenizer": {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": ")" +
         std::string(regex) + R"("}})";
}

}  // namespace zubda::testing
