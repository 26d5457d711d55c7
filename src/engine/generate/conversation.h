#pragma once

#include "engine/generate/generate.h"
#include "text/chat/reply_parser.h"

namespace zubda {

/// Its `text` is without the reasoning, but its `tokens` are all that the model wrote.
struct SortedAnswer : Generation {
  std::string reasoning;
};

/// As generate(), with the reasoning set apart if `options.thinking` has a form.
SortedAnswer generate_sorted(Engine& engine, Sequence& sequence, const Tokenizer& tokenizer,
                             std::span<const TokenId> prompt, const GenerationOptions& options,
                             FunctionRef<void(const ReplyParts&)> on_parts, Speculator* speculator);

/// The messages of a chat, and the prompts that they make. The style must outlive it.
class Conversation {
 public:
  Conversation(const ThinkingStyle& style, const std::optional<std::string>& system,
               std::optional<bool> thinking, bool has_schema);

  ThinkingPrompt prompt_for(const std::string& question) const;
  void add_exchange(const std::string& question, const SortedAnswer& answer);

 private:
  const ThinkingStyle& style_;
  ChatRequest history_;
  ThinkingStyle::Demand demand_;
};

}  // namespace zubda
