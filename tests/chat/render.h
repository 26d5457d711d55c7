#pragma once

#include <string>
#include <string_view>

#include "support/scratch_folder.h"
#include "text/chat/chat_template.h"

namespace zubda::testing {

inline Json message(std::string_view role, std::string_view content) {
  return Json::Object{{"role", role}, {"content", content}};
}

inline ChatRequest user_says(std::string_view content) { return {{message("user", content)}, {}, true, {}}; }

inline ChatTemplate load_source(std::string_view source) {
  const ScratchFolder folder;
  folder.write("chat_template.jinja", source);
  std::optional<ChatTemplate> chat = ChatTemplate::load(*open_source(folder.path()));
  if (!chat) fail("no template was found");
  return std::move(*chat);
}

inline ChatPrompt render(std::string_view source, const ChatRequest& request = user_says("hi")) {
  return load_source(source).render(request);
}

}  // namespace zubda::testing
