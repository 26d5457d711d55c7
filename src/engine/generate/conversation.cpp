#include "engine/generate/conversation.h"

namespace zubda {
namespace {

Json::Object chat_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace

SortedAnswer generate_sorted(Engine& engine, Sequence& sequence, const Tokenizer& tokenizer,
                             std::span<const TokenId> prompt, const GenerationOptions& options,
                             FunctionRef<void(const ReplyParts&)> on_parts, Speculator* speculator) {
  ReplyParser parser(options.thinking);
  ReplyParts whole;
  const auto sort = [&](std::string_view text, bool end) {
    const ReplyParts parts = parser.push(text, end);
    whole.reasoning += parts.reasoning;
    whole.text += parts.text;
    on_parts(parts);
  };
  Generation made = generate(
      engine, sequence, tokenizer, prompt, options, [&](std::string_view text) { sort(text, false); },
      speculator);
  sort("", true);
  made.text = std::move(whole.text);
  return {std::move(made), std::move(whole.reasoning)};
}

Conversation::Conversation(const ThinkingStyle& style, const std::optional<std::string>& system,
                           std::optional<bool> thinking, bool has_schema)
    : style_(style), demand_(has_schema ? ThinkingStyle::Demand::kSchema : ThinkingStyle::Demand::kNone) {
  if (thinking) history_.variables = {{"enable_thinking", *thinking}};
  if (system) history_.messages.emplace_back(chat_message("system", *system));
}

ThinkingPrompt Conversation::prompt_for(const std::string& question) const {
  ChatRequest request = history_;
  request.messages.emplace_back(chat_message("user", question));
  return style_.render(std::move(request), demand_);
}

void Conversation::add_exchange(const std::string& question, const SortedAnswer& answer) {
  history_.messages.emplace_back(chat_message("user", question));
  Json::Object reply = chat_message("assistant", answer.text);
  if (!answer.reasoning.empty()) reply.emplace_back("reasoning_content", answer.reasoning);
  history_.messages.emplace_back(std::move(reply));
}

}  // namespace zubda
