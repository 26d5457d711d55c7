// Renders one chat for the pytest files: `chat_driver FOLDER < request.json`.
// Prints {"text"} or {"error"}, or null if the folder has no template.

#include <cstdio>

#include "base/json_field.h"
#include "text/chat/chat_template.h"

namespace zubda {
namespace {

Json render(const Path& folder) {
  const Json input = Json::parse(read_standard_input(kMaxJsonFileBytes), "the request");
  const JsonField field(input, "the request");
  const std::optional<ChatTemplate> chat = ChatTemplate::load(folder);
  if (!chat) return {};
  const ChatPrompt prompt =
      chat->render({field["messages"].array(), field["tools"].present() ? field["tools"].json() : Json(),
                    field["add_generation_prompt"].boolean(), field["variables"].object()});
  return Json::Object{{"text", prompt.text}};
}

Json render_or_error(const Path& folder) {
  try {
    return render(folder);
  } catch (const Error& error) {
    return Json::Object{{"error", error.what()}};
  }
}

}  // namespace
}  // namespace zubda

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  return std::puts(zubda::render_or_error(argv[1]).dump().c_str()) < 0 ? 1 : 0;
}
