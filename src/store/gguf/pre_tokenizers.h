#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace zubda::gguf {

// What a pre-tokenizer's name implies, where the file does not say.
constexpr unsigned kAddsBos = 1;
constexpr unsigned kWholeWords = 2;    ///< tokenizer.json's ignore_merges.
constexpr unsigned kComposes = 4;      ///< The text is normalized to NFC.
constexpr unsigned kMarksSpaces = 8;   ///< Tokens are spelt as in SentencePiece, not in the byte alphabet.
constexpr unsigned kIsMoonshots = 16;  ///< From Kimi's tiktoken class, which cuts long texts.

/// Our own member of a tokenizer.json's model, for that.
constexpr const char* kCutsLongTextKey = "cuts_long_text";

constexpr std::string_view kEachDigit = R"(\p{N})";

/// What a name in "tokenizer.ggml.pre" stands for.
struct PreTokenizer {
  /// Regular expressions in the dialect of tokenizer.json. Each cuts the pieces that the one before left.
  std::vector<std::string> splits = {};
  unsigned traits = 0;

  /// As a sequence in tokenizer.json.
  Json::Array steps() const;
  bool has(unsigned trait) const { return (traits & trait) != 0; }
};

std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name);
/// The usual name of each different one.
std::vector<std::string_view> pre_tokenizer_names();

}  // namespace zubda::gguf
