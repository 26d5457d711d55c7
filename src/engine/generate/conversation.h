#pragma once

#include "text/chat/thinking.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {

/// The messages of a chat, and the prompts that they make. The template and the tokenizer must outlive it.
class Conversation {
 public:
  Conversation(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
               const std::optional<std::string>& system, Json::Object variables, bool has_schema)
      : template_(chat_template), tokenizer_(tokenizer), has_schema_(has_schema) {
    history_.variables = std::move(variables);
    if (system) add(history_, "system", *system);
  }

  /// The tokens that ask for an answer to `question`. The template alone decides on a BOS, as in
  /// transformers.
  std::vector<TokenId> prompt_for(const std::string& question) const {
    ChatRequest request = history_;
    add(request, "user", question);
    const ChatPrompt prompt =
        has_schema_ ? render_without_thinking(template_, request, "a schema") : template_.render(request);
    return tokenizer_.encode(prompt.text, prompt.literal);
  }

  void add_exchange(const std::string& question, const std::string& answer) {
    add(history_, "user", question);
    add(history_, "assistant", answer);
  }

 private:
  static void add(ChatRequest& chat, const char* role, const std::string& content) {
    chat.messages.emplace_back(Json::Object{{"role", role}, {"content", content}});
  }

  const ChatTemplate& template_;
  const Tokenizer& tokenizer_;
  ChatRequest history_;
  bool has_schema_;
};

}  // namespace zubda
