#pragma once

#include "text/chat/chat_template.h"

namespace zubda::api {

/// Refuses to turn thinking on or off where the template has no switch for it, and does the opposite.
void check_thinking(const ChatTemplate& chat_template, bool thinking);

/// A message's role as templates know it, from the server's roles. A template may skip any other in silence.
std::string template_role(const std::string& role);

}  // namespace zubda::api
