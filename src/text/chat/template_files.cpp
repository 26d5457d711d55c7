#include "text/chat/template_files.h"

#include "base/error.h"
#include "base/json_field.h"
#include "base/text_file.h"
#include "text/chat/jinja/budget.h"

namespace zubda {
namespace {

using Templates = std::map<std::string, TemplateSource>;

// A broken link counts, so that reading it reports the damage.
bool is_listed(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

Templates read_jinja_files(const Path& folder) {
  Templates templates;
  const auto read = [&](const std::string& name, const Path& path) {
    if (is_listed(path))
      templates[name] = {read_text_file(path, jinja::kMaxTemplateBytes), printable(path.string())};
  };
  read("default", folder / "chat_template.jinja");
  for (const std::string name : {"default", "tool_use"})
    read(name, folder / "additional_chat_templates" / (name + ".jinja"));
  return templates;
}

Templates read_json_templates(const Json& document, const std::string& file) {
  const JsonField field = JsonField(document, file)["chat_template"];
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

TemplateFiles read_template_files(const Path& folder) {
  const auto name_of = [&](const char* file) { return printable((folder / file).string()); };
  const Json config = Json::load_if_there(folder / "tokenizer_config.json");
  TemplateFiles files{read_jinja_files(folder), {}};
  if (files.templates.empty())
    files.templates = read_json_templates(config, name_of("tokenizer_config.json"));
  if (files.templates.empty()) {
    files.templates = read_json_templates(Json::load_if_there(folder / "chat_template.json"),
                                          name_of("chat_template.json"));
  }
  if (files.templates.empty()) return files;

  read_tokens({config, name_of("tokenizer_config.json")}, files.special_tokens);
  // The older file overrides the config, but is read only if the config is of the older kind too.
  if (config.find("added_tokens_decoder") == nullptr) {
    const Json map = Json::load_if_there(folder / "special_tokens_map.json");
    read_tokens({map, name_of("special_tokens_map.json")}, files.special_tokens);
  }
  return files;
}

}  // namespace zubda
