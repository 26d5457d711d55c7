#pragma once

#include "text/chat/chat_template.h"

namespace zubda {

constexpr std::string_view kThinkingOpens = "<think>";
constexpr std::string_view kThinkingCloses = "</think>";

bool opens_thinking(const ChatPrompt& prompt);

/// The prompt for an answer that cannot begin with thinking, because of `obstacle`, such as "a schema".
/// Thinking that the template opens unasked is closed. A request that asks a model which can think to do so
/// is refused.
ChatPrompt render_without_thinking(const ChatTemplate& chat_template, ChatRequest request,
                                   std::string_view obstacle);

}  // namespace zubda
