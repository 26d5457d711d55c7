#include <algorithm>

#include "base/error.h"
#include "server/dialects/blocks.h"

namespace zubda::server {
namespace {

void read_items(const JsonField& input, CompletionRequest& completion) {
  std::string reasoning;
  for (const JsonField& item : input.items()) {
    const std::string type = item["type"].string_or("message");
    if (type == "message") {
      const std::string& role = item["role"].string();
      if (role != "system" && role != "developer" && role != "user" && role != "assistant")
        item["role"].refuse("must be system, developer, user or assistant");
      completion.add_message(role, text_of(item["content"]), std::exchange(reasoning, {}));
    } else if (type == "function_call") {
      if (!reasoning.empty()) completion.add_message("assistant", "", std::exchange(reasoning, {}));
      completion.add_call(item["call_id"].string(), item["name"].string(), item["arguments"]);
    } else if (type == "function_call_output") {
      completion.add_result(item["call_id"].string(), text_of(item["output"]));
    } else if (type == "reasoning") {
      reasoning += text_of(item["content"].is_unset() ? item["summary"] : item["content"]);
    } else {
      item["type"].refuse("must be message, reasoning, function_call or function_call_output");
    }
  }
}

const char* status_of(const Reply& reply, bool done) {
  return !done ? "in_progress" : reply.choices[0].is_cut() ? "incomplete" : "completed";
}

class ResponsesDialect final : public BlocksDialect {
 public:
  using BlocksDialect::BlocksDialect;

  void read(const RequestFields& body, CompletionRequest& completion) override {
    for (const char* key : {"previous_response_id", "conversation"}) {
      if (body[key].present())
        body[key].refuse("needs a server that stores responses; send the whole conversation as input");
    }
    if (const JsonField verbosity = body["text"]["verbosity"]; verbosity.string_or("medium") != "medium")
      verbosity.refuse("is not supported; ask for a length in the instructions");
    if (body["truncation"].string_or("disabled") != "disabled")
      body["truncation"].refuse("is not supported: a prompt is never cut");
    completion.read_limit(body["max_output_tokens"]);
    if (body["instructions"].present()) completion.add_message("system", body["instructions"].string());
    body["input"].is<Json::Array>() ? read_items(body["input"], completion)
                                    : completion.add_message("user", body["input"].string());
    for (const JsonField& tool : body["tools"].one_or_many()) {
      if (tool["type"].string() != "function")
        tool["type"].refuse("must be function: no tools run on the server");
      completion.add_tool(tool, "parameters");
    }
    const JsonField choice = body["tool_choice"];
    choice.is<Json::Object>() ? completion.force_tool(choice["name"]) : completion.choose_tools(choice);
    completion.one_call = !body["parallel_tool_calls"].boolean_or(true);
    completion.set_effort(body["reasoning"]["effort"]);
    completion.read_template_fields(body);
    completion.set_format(body["text"]["format"]["type"], body["text"]["format"]["schema"]);
    const std::vector<JsonField> included = body["include"].one_or_many();
    if (body["top_logprobs"].present() ||
        std::ranges::count(included, "message.output_text.logprobs", &JsonField::string) != 0)
      completion.options.top_logprobs = body["top_logprobs"].integer_or(0, 0, kMaxTopLogprobs);

    settings_ = {{"tools", body["tools"].present() ? body["tools"].json() : Json::Array()},
                 {"tool_choice", choice.present() ? choice.json() : "auto"},
                 {"parallel_tool_calls", !completion.one_call},
                 {"temperature", completion.options.sampling.temperature},
                 {"top_p", completion.options.sampling.top_p},
                 {"store", false}};
    for (const char* key : {"instructions", "max_output_tokens", "metadata", "text"})
      settings_.emplace_back(key, body[key].present() ? body[key].json() : Json());
  }

  Json whole(const Reply& reply) override {
    const bool done = reply.choices[0].finish.has_value();
    Json::Array output;
    for (const Block& block : done ? blocks_of(reply.choices[0]) : std::vector<Block>())
      output.push_back(item(reply, block, true));
    const Json::Object usage = {
        {"input_tokens", reply.prompt_tokens},
        {"input_tokens_details",
         Json::Object{{"cached_tokens", reply.cached_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", reply.tokens},
        {"output_tokens_details", Json::Object{{"reasoning_tokens", reply.reasoning_tokens}}},
        {"total_tokens", reply.prompt_tokens + reply.tokens},
        {"energy", reply.energy}};
    Json::Object fields = {
        {"id", "resp_" + reply.id},
        {"object", "response"},
        {"created_at", reply.created},
        {"model", reply.model},
        {"status", status_of(reply, done)},
        {"error", Json()},
        {"incomplete_details",
         reply.choices[0].is_cut() ? Json::Object{{"reason", "max_output_tokens"}} : Json()},
        {"output", std::move(output)},
        {"usage", done ? usage : Json()}};
    fields.insert(fields.end(), settings_.begin(), settings_.end());
    return fields;
  }

  bool repeats_logprobs() const override { return true; }

  void opening(const Reply& reply) override {
    for (const char* type : {"created", "in_progress"}) emit(type, {{"response", whole(reply)}});
  }

  void closing(const Reply& reply) override { emit(status_of(reply, true), {{"response", whole(reply)}}); }

  void failure(const StatusError& error) override {
    event({{"type", "error"},
           {"code", error.status >= 500 ? "server_error" : "invalid_prompt"},
           {"message", printable(error.what())},
           {"param", Json()},
           {"sequence_number", sequence_++}});
  }

 private:
  /// Of events, by Block::Kind.
  static constexpr const char* kStems[] = {"reasoning_text", "output_text", "function_call_arguments"};

  static std::string id_of(const Reply& reply, const Block& block) {
    constexpr const char* kPrefixes[] = {"rs_", "msg_", "fc_"};
    return kPrefixes[static_cast<size_t>(block.kind)] + reply.id + std::to_string(block.index);
  }

  void emit(const std::string& type, Json::Object fields) {
    fields.insert(fields.begin(), {{"type", "response." + type}, {"sequence_number", sequence_++}});
    event(std::move(fields));
  }

  void emit_about(const Reply& reply, const Block& block, const std::string& type, Json::Object fields) {
    fields.insert(fields.end(), {{"item_id", id_of(reply, block)}, {"output_index", block.index}});
    if (block.kind != Block::Kind::kCall) fields.emplace_back("content_index", 0);
    if (type.starts_with("output_text"))
      fields.emplace_back("logprobs", logprobs_json(block.logprobs, tokenizer));
    emit(type, std::move(fields));
  }

  Json part(const Block& block) const {
    if (block.kind == Block::Kind::kReasoning)
      return Json::Object{{"type", "reasoning_text"}, {"text", block.text}};
    return Json::Object{{"type", "output_text"},
                        {"text", block.text},
                        {"annotations", Json::Array()},
                        {"logprobs", logprobs_json(block.logprobs, tokenizer)}};
  }

  Json item(const Reply& reply, const Block& block, bool done) const {
    Json::Object fields = {{"id", id_of(reply, block)}, {"status", status_of(reply, done)}};
    const Json::Array content = done ? Json::Array{part(block)} : Json::Array();
    if (block.kind == Block::Kind::kCall) {
      fields.insert(fields.end(), {{"type", "function_call"},
                                   {"call_id", block.call_id},
                                   {"name", block.name},
                                   {"arguments", done ? block.text : ""}});
    } else if (block.kind == Block::Kind::kText) {
      fields.insert(fields.end(), {{"type", "message"}, {"role", "assistant"}, {"content", content}});
    } else {
      fields.insert(fields.end(), {{"type", "reasoning"}, {"summary", Json::Array()}, {"content", content}});
    }
    return fields;
  }

  void open(const Reply& reply, const Block& block) override {
    emit("output_item.added", {{"output_index", block.index}, {"item", item(reply, block, false)}});
    if (block.kind != Block::Kind::kCall)
      emit_about(reply, block, "content_part.added", {{"part", part({block.kind, ""})}});
  }

  void fill(const Reply& reply, const Block& more) override {
    emit_about(reply, more, std::string(kStems[static_cast<size_t>(more.kind)]) + ".delta",
               {{"delta", more.text}});
  }

  void close(const Reply& reply, const Block& whole) override {
    const bool is_call = whole.kind == Block::Kind::kCall;
    emit_about(reply, whole, std::string(kStems[static_cast<size_t>(whole.kind)]) + ".done",
               {{is_call ? "arguments" : "text", whole.text}});
    if (!is_call) emit_about(reply, whole, "content_part.done", {{"part", part(whole)}});
    emit("output_item.done", {{"output_index", whole.index}, {"item", item(reply, whole, true)}});
  }

  Json::Object settings_;
  size_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<Dialect> make_responses_dialect(const Tokenizer& tokenizer) {
  return std::make_unique<ResponsesDialect>(tokenizer);
}

}  // namespace zubda::server
