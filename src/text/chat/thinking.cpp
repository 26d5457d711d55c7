#include "text/chat/thinking.h"

#include "base/error.h"
#include "base/words.h"

namespace zubda {

bool opens_thinking(const ChatPrompt& prompt) {
  // A user's own "<think>" opens nothing.
  const size_t end = prompt.text.find_last_not_of(" \t\r\n") + 1;
  return trim(prompt.text).ends_with(kThinkingOpens) &&
         (prompt.literal.empty() || prompt.literal.back().end < end);
}

ChatPrompt render_without_thinking(const ChatTemplate& chat_template, ChatRequest request,
                                   std::string_view obstacle) {
  ChatPrompt prompt = chat_template.render(request);
  bool is_asked = false;
  for (auto& variable : request.variables) {
    const std::string& name = variable.first;
    Json& value = variable.second;
    if ((name != "enable_thinking" && name != "thinking") || value.get_if<bool>() == nullptr) continue;
    is_asked = *value.get_if<bool>();
    value = false;
  }
  if (is_asked && (opens_thinking(prompt) || chat_template.render(request).text != prompt.text))
    fail("the model cannot think first under {}; turn thinking off, or ask without that", obstacle);
  if (opens_thinking(prompt)) prompt.text += fmt::format("\n{}\n\n", kThinkingCloses);
  return prompt;
}

}  // namespace zubda
