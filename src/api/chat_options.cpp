#include "api/chat_options.h"

#include "base/error.h"
#include "base/words.h"
#include "text/chat/reply_parser.h"

namespace zubda::api {

void check_thinking(const ChatTemplate& chat_template, bool thinking) {
  const auto prompt_with = [&](bool value) {
    ChatRequest request;
    request.messages = {Json(Json::Object{{"role", "user"}, {"content", "Hello"}})};
    request.variables = {{"enable_thinking", value}};
    return chat_template.render(request).text;
  };
  std::string prompt;
  try {
    prompt = prompt_with(true);
    if (prompt != prompt_with(false)) return;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    return;  // It wants other messages, so nothing can be told from these.
  }
  if (trim(prompt).ends_with(kThinkingOpens) != thinking)
    fail_usage(
        "--thinking cannot be {}, since this model's chat template has no enable_thinking; leave it out",
        thinking ? "on" : "off");
}

std::string template_role(const std::string& role) {
  if (role == "developer") return "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool")
    fail_usage("a role must be system, developer, user, assistant or tool, not {}", quote(role));
  return role;
}

}  // namespace zubda::api
