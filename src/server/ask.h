#pragma once

#include <initializer_list>

#include "base/json_field.h"
#include "engine/answer.h"
#include "text/chat/reply_parser.h"
#include "text/grammar/schema.h"

// The one kind of request that every dialect is translated into, and the pieces that they read alike.
namespace zubda::server {

constexpr size_t kMaxChoices = 64;
constexpr size_t kMaxTopChances = 20;

struct Ask {
  enum class ToolChoice { kAuto, kNone, kRequired };

  void add_message(const std::string& role, const std::string& text, const std::string& reasoning = "");
  /// To the assistant's latest message, or a new one. `arguments` is an object, or JSON text of one.
  void add_call(const std::string& id, const std::string& name, const JsonField& arguments);
  void add_result(const std::string& id, const std::string& text);
  void add_tool(const JsonField& tool, std::string_view schema_key);
  void force_tool(const JsonField& name);
  /// "auto", "none", "required" or "any".
  void choose_tools(const JsonField& word);
  /// `schema` is for the type json_schema.
  void set_format(const JsonField& type, const JsonField& schema);
  void set_thinking(bool on) { chat.variables.emplace_back("enable_thinking", on); }

  /// Temperature and its kin, the seed, penalties, `logit_bias` and `stream`.
  void read_sampling(const JsonField& body, size_t vocabulary);
  void read_stops(const JsonField& stops);
  void read_limit(const JsonField& tokens) {
    options.max_tokens = tokens.present() ? tokens.integer(0, INT64_MAX) : options.max_tokens;
  }

  GenerationOptions options;
  /// For a request that gives top_k, top_p or min_p, and so asks to be sampled, but no temperature.
  double filtered_temperature = 1;
  ChatRequest chat = {};
  /// Instead of a chat: texts to continue, as they are.
  std::vector<std::variant<std::string, std::vector<TokenId>>> prompts = {};
  std::vector<grammar::Callable> tools = {};
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string forced_tool = {};
  std::string answer_start = {};
  bool one_call = false;
  size_t choices = 1;  ///< For each prompt.
  bool streams = false;
};

/// A string, or parts of text joined by new lines. Other parts are refused.
std::string text_of(const JsonField& content);
/// Refuses each of these that asks for something.
void refuse_fields(const JsonField& body, std::initializer_list<const char*> keys);

}  // namespace zubda::server
