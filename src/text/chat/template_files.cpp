#include "text/chat/template_files.h"

#include "base/error.h"
#include "base/text_file.h"
#include "text/chat/jinja/budget.h"

namespace zubda {
namespace {

using Templates = std::map<std::string, TemplateSource>;

Templates read_jinja_files(const ModelSource& source) {
  Templates templates;
  const auto read = [&](const std::string& name, const std::string& file) {
    if (!source.has(file)) return;
    const std::string origin = source.name_of(file);
    std::string text = decode_text(source.read(file, jinja::kMaxTemplateBytes), origin);
    templates[name] = {undo_windows_line_ends(std::move(text)), origin};
  };
  read("default", "chat_template.jinja");
  for (const std::string name : {"default", "tool_use"})
    read(name, "additional_chat_templates/" + name + ".jinja");
  return templates;
}

Templates read_json_templates(const JsonField& document, const std::string& file) {
  const JsonField field = document["chat_template"];
  Templates templates;
  const auto add = [&](const std::string& name, const JsonField& source) {
    templates[name] = {source.string(), fmt::format("{}: chat_template {}", file, quote(name))};
  };
  if (field.is<Json::Array>()) {
    for (const JsonField& entry : field.items()) add(entry["name"].string(), entry["template"]);
  } else if (field.is<Json::Object>()) {
    for (const Json::Member& member : field.object()) add(member.first, field[member.first]);
  } else if (field.present()) {
    templates["default"] = {field.string(), file + ": chat_template"};
  }
  return templates;
}

// A token is a string, or an object that holds it as "content". A null one cancels an earlier file's.
void read_tokens(const JsonField& owner, std::map<std::string, std::string>& tokens, bool any_name = false) {
  if (!owner.present()) return;
  for (const auto& [name, value] : owner.object()) {
    if (!any_name && !name.ends_with("_token")) continue;
    if (value.is_null()) tokens.erase(name);
    if (const auto* text = value.get_if<std::string>()) tokens[name] = *text;
    if (value.get_if<Json::Object>() != nullptr) tokens[name] = owner[name]["content"].string();
  }
  const JsonField extra = owner["extra_special_tokens"];
  if (!any_name && extra.is<Json::Object>()) read_tokens(extra, tokens, true);
}

}  // namespace

TemplateFiles read_template_files(const ModelSource& source) {
  const JsonField config = source.json("tokenizer_config.json");
  TemplateFiles files{read_jinja_files(source), {}};
  if (files.templates.empty())
    files.templates = read_json_templates(config, source.name_of("tokenizer_config.json"));
  if (files.templates.empty())
    files.templates =
        read_json_templates(source.json("chat_template.json"), source.name_of("chat_template.json"));
  if (files.templates.empty()) return files;

  read_tokens(config, files.special_tokens);
  // The older file overrides the config, but is read only if the config is of the older kind too.
  if (const JsonField added = config["added_tokens_decoder"]; !added.present() && !added.is_null())
    read_tokens(source.json("special_tokens_map.json"), files.special_tokens);
  return files;
}

}  // namespace zubda
