#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/passage.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/vocabulary.h"

namespace zubda::tokenization {

struct AddedToken {
  std::string text;  ///< What is searched for and decoded: the content, normalized if the token says so.
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   ///< Searched for after the normalizer has run, not before.
  bool single_word = false;  ///< Not beside a word character.
  bool lstrip = false;       ///< Swallows the space before it.
  bool rstrip = false;       ///< Swallows the space after it.
};

/// Cuts a set of added tokens out of a text: the leftmost first, and of those the longest.
class AddedTokenSplitter {
 public:
  AddedTokenSplitter(const std::map<TokenId, AddedToken>& tokens, bool normalized);

  /// Appends each token found to `ids`, and in between calls `encode_gap` for the text that is left.
  void split(const Passage& passage, std::vector<TokenId>& ids,
             const std::function<void(const Passage&)>& encode_gap) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;
  bool touches_word(std::string_view text, ByteRange match) const;

  std::vector<AddedToken> tokens_;  ///< Sorted by text.
  std::bitset<256> first_bytes_;
  std::optional<Pattern> word_character_;  ///< Only if a token is single_word.
};

/// The "added_tokens" of tokenizer.json, which bypass the model.
struct AddedTokens {
  AddedTokens(const JsonField& field, const Vocabulary& vocabulary, const Normalizer& normalizer);

  std::optional<TokenId> find(std::string_view content) const;

  std::map<TokenId, AddedToken> by_id;
  std::map<std::string, TokenId, std::less<>> id_of_content;
  std::vector<std::string> special_contents;
};

}  // namespace zubda::tokenization
