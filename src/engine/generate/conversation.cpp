#include "engine/generate/conversation.h"

#include "text/chat/thinking.h"

namespace zubda {
namespace {

Json message(const char* role, const std::string& content) {
  return Json::Object{{"role", role}, {"content", content}};
}

}  // namespace

Conversation::Conversation(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                           const std::optional<std::string>& system, Json::Object variables, bool has_schema)
    : template_(&chat_template),
      tokenizer_(&tokenizer),
      variables_(std::move(variables)),
      has_schema_(has_schema) {
  if (system) messages_.push_back(message("system", *system));
}

std::vector<TokenId> Conversation::prompt_for(const std::string& question) const {
  ChatRequest request;
  request.messages = messages_;
  request.variables = variables_;
  request.messages.push_back(message("user", question));
  const ChatPrompt prompt =
      has_schema_ ? render_without_thinking(*template_, request, "a schema") : template_->render(request);
  return tokenizer_->encode(prompt.text, prompt.literal);
}

void Conversation::add_exchange(const std::string& question, const std::string& answer) {
  messages_.push_back(message("user", question));
  messages_.push_back(message("assistant", answer));
}

}  // namespace zubda
