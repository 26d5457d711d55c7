#include "text/chat/chat_template.h"

#include "base/error.h"
#include "base/words.h"
#include "text/chat/jinja/template.h"
#include "text/chat/request_variables.h"
#include "text/chat/template_files.h"

namespace zubda {

struct ChatTemplate::Impl {
  jinja::Template plain;
  std::optional<jinja::Template> with_tools;
  std::map<std::string, std::string> special_tokens;
};

std::optional<ChatTemplate> ChatTemplate::load(const ModelSource& source) {
  TemplateFiles files = read_template_files(source);
  if (files.templates.empty()) return std::nullopt;
  const auto parse = [&](const std::string& name) -> std::optional<jinja::Template> {
    const auto found = files.templates.find(name);
    if (found == files.templates.end()) return std::nullopt;
    if (trim(found->second.text).empty())
      fail("{} is empty; copy it again from the model's repository, or remove it", found->second.origin);
    const auto& [text, origin] = found->second;
    return jinja::Template(text, origin, origin.substr(source.name_of("").size()));
  };
  std::optional<jinja::Template> plain = parse("default");
  if (!plain) {
    fail("{}: no template is named 'default'; save the one to use as chat_template.jinja",
         files.templates.begin()->second.origin);
  }
  return ChatTemplate(std::make_unique<const Impl>(
      Impl{std::move(*plain), parse("tool_use"), std::move(files.special_tokens)}));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Impl> impl) : impl_(std::move(impl)) {}
ChatTemplate::ChatTemplate(ChatTemplate&& other) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&& other) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

ChatPrompt ChatTemplate::render(const ChatRequest& request) const {
  const std::optional<jinja::Template>& with_tools = impl_->with_tools;
  const jinja::Template& chosen = with_tools && !request.tools.is_null() ? *with_tools : impl_->plain;
  RequestVariables variables = request_variables(request, impl_->special_tokens);
  const jinja::Text text = chosen.render(std::move(variables.values), variables.input_bytes);
  return {std::string(text.view()), text.literal_ranges()};
}

}  // namespace zubda
