#include "text/chat/request_variables.h"

#include "base/error.h"
#include "base/utf8.h"
#include "text/chat/jinja/strings.h"

namespace zubda {
namespace {

using jinja::Dict;
using jinja::Text;
using jinja::Value;
using jinja::Values;

// Templates build special tokens from these: '<|' + role + '|>'.
constexpr std::string_view kKnownRoles =
    "system developer user assistant model tool function ipython observation";
constexpr size_t kBytesPerValue = 16;

class RequestReader {
 public:
  size_t bytes() const { return bytes_; }

  Text text(std::string_view string, std::string_view field) {
    if (find_invalid_utf8(string) != std::string_view::npos)
      fail("{} is not valid UTF-8; convert it to UTF-8", field);
    bytes_ += string.size();
    return Text(string, true);
  }

  Value value(const Json& json, std::string_view field, size_t depth = 0) {
    if (depth > kMaxJsonDepth)
      fail("{} is nested more than {} levels deep; flatten it", field, kMaxJsonDepth);
    bytes_ += kBytesPerValue;
    if (const auto* string = json.get_if<std::string>()) return text(*string, field);
    if (const auto* flag = json.get_if<bool>()) return *flag;
    if (const auto* whole = json.get_if<int64_t>()) return *whole;
    if (const auto* real = json.get_if<double>()) return *real;
    if (const auto* array = json.get_if<Json::Array>()) {
      Values items;
      for (const Json& item : *array) items.push_back(value(item, field, depth + 1));
      return items;
    }
    if (json.is_null()) return {};
    Dict dict;
    for (const auto& [key, member] : *json.get_if<Json::Object>())
      dict.set(text(key, field), value(member, field, depth + 1));
    return dict;
  }

 private:
  size_t bytes_ = 0;
};

const Value* find_reasoning(const Dict& message) {
  for (const std::string_view key : {"reasoning_content", "thinking", "reasoning"}) {
    if (const Value* value = message.find(key); value != nullptr && !value->is<jinja::None>()) return value;
  }
  return nullptr;
}

// As transformers does, drops null members, and offers the reasoning under both names that templates read.
Dict normalize_message(const Dict& given, bool keeps_null_content) {
  Dict message;
  const Value* reasoning = find_reasoning(given);
  if (reasoning != nullptr) message.set(Text("thinking"), *reasoning);
  for (const auto& [key, value] : given.entries()) {
    if (value.is<jinja::None>() && !(keeps_null_content && key.text().view() == "content")) continue;
    const bool known_role =
        key.text().view() == "role" && value.is<Text>() && jinja::is_one_of(value.text().view(), kKnownRoles);
    message.set(key, known_role ? Text(value.text().view()) : value);
  }
  if (reasoning != nullptr) message.set(Text("reasoning_content"), *reasoning);
  return message;
}

Text with_own_parts(std::string_view content, const std::vector<ByteRange>& own) {
  Text text;
  for (const auto& [begin, end] : own) {
    text.append(content.substr(text.size(), begin - text.size()), true);
    text.append(content.substr(begin, end - begin), false);
  }
  text.append(content.substr(text.size()), true);
  return text;
}

}  // namespace

RequestVariables request_variables(const ChatRequest& request,
                                   const std::map<std::string, std::string>& special_tokens) {
  if (request.messages.empty()) fail("messages is empty; give at least one message");
  RequestReader reader;
  Values messages;
  for (const Json& message : request.messages) {
    const std::string field = fmt::format("messages[{}]", messages.size());
    if (message.get_if<Json::Object>() == nullptr)
      fail("{} must be an object with a role and a content", field);
    Dict members = normalize_message(reader.value(message, field).dict(), request.keeps_null_content);
    if (const auto own = request.own_text.find(messages.size()); own != request.own_text.end())
      members.set(Text("content"), with_own_parts(members.find("content")->text().view(), own->second));
    messages.emplace_back(std::move(members));
  }
  if (!request.tools.is_null() && request.tools.get_if<Json::Array>() == nullptr)
    fail("tools must be a list of objects");

  Dict values;
  for (const auto& [name, token] : special_tokens) values.set(Text(name), Text(token));
  values.set(Text("documents"), {});
  for (const auto& [name, json] : request.variables) {
    if (jinja::is_one_of(name, "messages tools add_generation_prompt")) {
      fail("the template variable '{}' has a field of its own in the request; set that instead", name);
    }
    values.set(Text(name), reader.value(json, "the template variable " + quote(name)));
  }
  values.set(Text("messages"), std::move(messages));
  values.set(Text("tools"), reader.value(request.tools, "tools"));
  values.set(Text("add_generation_prompt"), request.add_generation_prompt);
  return {std::move(values), reader.bytes()};
}

}  // namespace zubda
