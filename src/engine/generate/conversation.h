#pragma once

#include <optional>
#include <string>

#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {

/// The messages of a chat, and the prompts that they make. The template and the tokenizer must outlive it.
class Conversation {
 public:
  Conversation(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
               const std::optional<std::string>& system, Json::Object variables = {},
               bool has_schema = false);

  /// The tokens that ask for an answer to `question`. The template alone decides on a BOS, as in
  /// transformers.
  std::vector<TokenId> prompt_for(const std::string& question) const;
  void add_exchange(const std::string& question, const std::string& answer);

 private:
  const ChatTemplate* template_;
  const Tokenizer* tokenizer_;
  Json::Array messages_;
  Json::Object variables_;
  bool has_schema_;
};

}  // namespace zubda
