#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "store/gguf/header.h"

namespace zubda::gguf {

enum class TokenType : uint8_t { kUndefined, kNormal, kUnknown, kControl, kUserDefined, kUnused, kByte };

constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";

/// From "tokenizer.ggml.ROLE_token_id". Nothing if the file names no such token.
std::optional<size_t> special_token_id(const Header& header, std::string_view role);

/// A GGUF file's tokenizer in the terms of tokenizer.json. The long lists stay in the header, which must
/// outlive this.
class TokenizerFields {
 public:
  /// A kind of tokenizer or a pre-tokenizer that is missing or not implemented is an error that names it.
  explicit TokenizerFields(const Header& header);

  /// None for SentencePiece, which has scores instead.
  size_t merge_count() const { return scores.empty() ? merges_.size() : 0; }
  /// In order of rank. Some may name tokens that the converter respelt; those never apply.
  void for_each_merge(FunctionRef<void(std::string_view left, std::string_view right)> visit) const;
  [[noreturn]] void refuse_repeated(std::string_view token) const;

  /// By id. Empty where an id only pads the vocabulary.
  std::vector<std::string_view> tokens;
  /// By id. NaN for a token that no merge may make.
  std::vector<float> scores;
  /// tokenizer.json without those lists. Its last member is "model".
  Json::Object steps;

 private:
  Field tokens_;
  Field merges_;
};

}  // namespace zubda::gguf
