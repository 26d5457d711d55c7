#pragma once

#include "encoders/graph/config.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::encoders {

struct TokenRange {
  size_t first = 0;
  size_t count = 0;
};

/// How a text, or a pair of texts, becomes a model's tokens. Its const methods are thread-safe.
class TextPreparation {
 public:
  struct Tokens {
    std::vector<TokenId> ids;
    size_t second_type = SIZE_MAX;  ///< The place from which tokens are of type 1.
    bool cut = false;
    TokenRange last_text = {};  ///< Where the only text lies, or the second.
  };

  TextPreparation(const ModelSource& source, const Config& config, size_t most_tokens);

  /// Texts are cut as the tokenizers library does it by `longest_first`. An error if they are not UTF-8, or
  /// if tokenizing could take more than `memory_bytes`.
  Tokens apply(std::string_view text, const std::optional<std::string>& pair, uint64_t memory_bytes) const;
  /// With this much memory, no text is refused.
  uint64_t ample_bytes() const;
  /// The tokens that are left for a text; or for the second of a pair, after `first`.
  size_t room_for_text(const std::optional<std::string>& first) const;
  /// With no prompt and no special tokens.
  std::vector<TokenId> bare_tokens(std::string_view text) const { return tokenize("", text, UINT64_MAX).ids; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  static constexpr TokenId kFirstText = -1;
  static constexpr TokenId kSecondText = -2;

  void read_pair_template(const JsonField& processor);
  Tokens tokenize(std::string_view prompt, std::string_view text, uint64_t memory_bytes) const;
  void shorten(Tokens& tokens, size_t count) const;

  Tokenizer tokenizer_;
  std::string prompt_;
  bool lower_case_;
  size_t most_tokens_;
  bool cuts_start_ = false;
  std::vector<TokenId> pair_template_;   ///< Empty if the tokenizer's is not supported.
  size_t second_type_piece_ = SIZE_MAX;  ///< The first of its pieces that is of type 1.
};

}  // namespace zubda::encoders
