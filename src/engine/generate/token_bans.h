#pragma once

#include <span>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace zubda {

/// Tokens that an answer may not take, under the names of transformers' generation settings.
struct TokenBans {
  bool any() const {
    return !bad_words.empty() || !at_beginning.empty() || no_repeat_ngram_size != 0 || min_new_tokens != 0 ||
           min_length != 0;
  }
  /// Sets to minus infinity the logits of those that may not follow `history`, which begins with the prompt.
  void apply(std::span<const TokenId> history, size_t prompt_tokens, std::span<const TokenId> end_tokens,
             std::span<float> logits) const;

  /// The last token of each may not follow the others. None is empty.
  std::vector<std::vector<TokenId>> bad_words;
  std::vector<TokenId> at_beginning;
  size_t no_repeat_ngram_size = 0;
  /// No end token comes before so many tokens of the answer, or of the prompt and the answer together.
  size_t min_new_tokens = 0;
  size_t min_length = 0;
};

}  // namespace zubda
