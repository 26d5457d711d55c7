#pragma once

#include "text/tokenizer/tokenizer.h"

namespace zubda {

/// Closes an answer's reasoning once it has taken a number of tokens, so that the model goes on to its reply.
class ThinkingBudget {
 public:
  /// The tokenizer must outlive it.
  ThinkingBudget(const Tokenizer& tokenizer, std::span<const TokenId> prompt, size_t tokens);

  /// The token that must come next, if the reasoning is being closed.
  std::optional<TokenId> forced() const;
  void advance(TokenId token);

 private:
  enum class Stage { kStart, kThinking, kClosing, kDone };

  const Tokenizer& tokenizer_;
  size_t left_;
  Stage stage_;
  std::string latest_;  ///< Enough of the text's end to hold a marker.
  std::vector<TokenId> closing_;
};

}  // namespace zubda
