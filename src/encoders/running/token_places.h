#pragma once

#include "text/tokenizer/tokenizer.h"

namespace zubda::encoders {

/// The bytes of a text that a token came from.
struct TokenPlace {
  size_t begin = 0;
  size_t end = 0;
  bool starts_word = true;
};

/// For the tokens of `text`, with no special ones added. A token of spaces alone has no bytes.
std::vector<TokenPlace> places_of(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                                  std::string_view text);

}  // namespace zubda::encoders
