#include "server/ask.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/words.h"
#include "engine/generation_defaults.h"

namespace zubda::server {
namespace {

constexpr size_t kMaxTools = 256;
constexpr size_t kMaxBiases = 1024;
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 256;

Json::Array& list_in(Json& owner) {
  if (owner.is_null()) owner = Json::Array();
  return *owner.get_if<Json::Array>();
}

}  // namespace

std::string text_of(const JsonField& content) {
  if (!content.is<Json::Array>()) return content.string_or("");
  std::string text;
  for (const JsonField& part : content.items()) {
    const std::string& type = part["type"].string();
    if (type != "text" && !type.ends_with("_text"))
      part["type"].refuse(fmt::format("is {}, but this model reads only text", quote(type)));
    text += (text.empty() ? "" : "\n") + part["text"].string();
  }
  return text;
}

void refuse_fields(const JsonField& body, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const std::string value = body[key].present() ? body[key].json().dump() : "false";
    if (value != "false" && value != "[]" && value != "\"\"")
      body[key].refuse("is not supported; leave it out");
  }
}

void Ask::add_message(const std::string& role, const std::string& text, const std::string& reasoning) {
  Json::Object message = {{"role", role == "developer" ? "system" : role}, {"content", text}};
  if (!reasoning.empty()) message.emplace_back("reasoning_content", reasoning);
  chat.messages.emplace_back(std::move(message));
}

void Ask::add_call(const std::string& id, const std::string& name, const JsonField& arguments) {
  // Templates expect an object.
  const Json parsed = !arguments.is<std::string>() ? Json(arguments.object())
                      : trim(arguments.string()).empty()
                          ? Json::Object()
                          : Json::parse(arguments.string(), "the arguments of the call of " + quote(name));
  if (chat.messages.empty() || JsonField(chat.messages.back(), "")["role"].string() != "assistant")
    add_message("assistant", "");
  Json::Object& message = *chat.messages.back().get_if<Json::Object>();
  if (message.back().first != "tool_calls") message.emplace_back("tool_calls", Json());
  list_in(message.back().second)
      .emplace_back(Json::Object{{"id", id},
                                 {"type", "function"},
                                 {"function", Json::Object{{"name", name}, {"arguments", parsed}}}});
}

void Ask::add_result(const std::string& id, const std::string& text) {
  chat.messages.emplace_back(Json::Object{{"role", "tool"}, {"tool_call_id", id}, {"content", text}});
}

void Ask::add_tool(const JsonField& tool, std::string_view schema_key) {
  if (tools.size() == kMaxTools) tool.refuse(fmt::format("is beyond the limit of {} tools", kMaxTools));
  const grammar::Callable& added =
      tools.emplace_back(grammar::Callable{tool["name"].string(), tool[schema_key]});
  if (added.name.empty()) tool["name"].refuse("is empty");
  const Json::Object none = {{"type", "object"}, {"properties", Json::Object()}};
  const Json::Object function = {
      {"name", added.name},
      {"description", tool["description"].string_or("")},
      {"parameters", added.parameters.present() ? added.parameters.object() : none}};
  list_in(chat.tools).emplace_back(Json::Object{{"type", "function"}, {"function", function}});
}

void Ask::force_tool(const JsonField& name) {
  if (std::ranges::count(tools, name.string(), &grammar::Callable::name) == 0)
    name.refuse(fmt::format("is {}, which is not among the tools", quote(name.string())));
  forced_tool = name.string();
  tool_choice = ToolChoice::kRequired;
}

void Ask::choose_tools(const JsonField& word) {
  const std::string choice = word.string_or("auto");
  if (choice == "none") {
    tool_choice = ToolChoice::kNone;
  } else if (choice == "required" || choice == "any") {
    if (tools.empty()) word.refuse("asks for a call, but there are no tools");
    tool_choice = ToolChoice::kRequired;
  } else if (choice != "auto") {
    word.refuse(fmt::format("is {}, which is not a choice of tools", quote(choice)));
  }
}

void Ask::set_format(const JsonField& type, const JsonField& schema) {
  const std::string kind = type.string_or("text");
  if (kind == "json_object") {
    options.language = grammar::compile_schema({Json(Json::Object{{"type", "object"}}), ""});
  } else if (kind == "json_schema") {
    schema.json();
    options.language = grammar::compile_schema(schema);
  } else if (kind != "text") {
    type.refuse("must be text, json_object or json_schema");
  }
}

void Ask::read_sampling(const JsonField& body, size_t vocabulary) {
  SamplingOptions& sampling = options.sampling;
  if (body["top_k"].present() || body["top_p"].present() || body["min_p"].present())
    sampling.temperature = filtered_temperature;
  read_sampling_fields(body, sampling);
  if (body["seed"].present()) sampling.seed = body["seed"].integer(INT64_MIN, INT64_MAX);
  options.frequency_penalty = static_cast<float>(body["frequency_penalty"].number_or(0, -2, 2));
  options.presence_penalty = static_cast<float>(body["presence_penalty"].number_or(0, -2, 2));
  const JsonField biases = body["logit_bias"];
  if (biases.present() && biases.object().size() > kMaxBiases)
    biases.refuse(fmt::format("may have {} tokens", kMaxBiases));
  for (const auto& [key, bias] : biases.present() ? biases.object() : Json::Object()) {
    const double token = to_number(key).value_or(-1);
    if (token < 0 || token >= static_cast<double>(vocabulary) || token != std::floor(token))
      biases.refuse(
          fmt::format("has the key {}, but tokens are numbered from 0 to {}", quote(key), vocabulary - 1));
    options.logit_bias[static_cast<TokenId>(token)] =
        static_cast<float>(JsonField(bias, "logit_bias." + key).number_or(0, -100, 100));
  }
  streams = body["stream"].boolean_or(false);
}

void Ask::read_stops(const JsonField& stops) {
  if (!stops.present()) return;
  for (const JsonField& stop : stops.is<Json::Array>() ? stops.items() : std::vector{stops}) {
    if (stop.string().size() > kMaxStopBytes || options.stop_strings.size() == kMaxStops)
      stops.refuse(fmt::format("may have {} strings of {} bytes", kMaxStops, kMaxStopBytes));
    if (!stop.string().empty()) options.stop_strings.push_back(stop.string());
  }
}

}  // namespace zubda::server
