#include "server/prompter.h"

#include <algorithm>
#include <random>

#include "base/error.h"

namespace zubda::server {

using Stage = ReplyParser::Stage;

Prompter::Prompter(const Path& folder, Tokenizer tokenizer, Ask defaults, bool fixed_seed)
    : tokenizer_(std::move(tokenizer)),
      template_(ChatTemplate::load(folder)),
      style_(template_ ? ToolStyle::of(*template_) : ToolStyle()),
      defaults_(std::move(defaults)),
      fixed_seed_(fixed_seed) {
  const std::vector<const CallForm*> forms = style_.forms_to_read();
  const CallForm within_call = {"", "", style_.form->call, "", {}};
  std::map<TokenId, std::string> forced_tokens;
  for (const std::string& special : tokenizer_.special_tokens()) {
    const TokenId token = tokenizer_.find(special).value_or(-1);
    if (special == kThinkingOpens || special == kThinkingCloses) thinking_tokens_[token] = special;
    if (std::ranges::any_of(forms, [&](const CallForm* form) { return form->has(special); }))
      call_tokens_[token] = special;
    if (within_call.has(special)) forced_tokens[token] = special;
  }
  call_spellings_ = defaults_.options.spellings = std::make_shared<grammar::Spellings>(tokenizer_);
  if (!forced_tokens.empty())
    call_spellings_ = std::make_shared<grammar::Spellings>(tokenizer_, forced_tokens);
}

Ask Prompter::blank_ask() const {
  Ask ask = defaults_;
  if (!fixed_seed_) ask.options.sampling.seed = std::random_device()();
  return ask;
}

void Prompter::prepare_chat(Ask& ask, Order& order) const {
  if (!template_) fail("this model has no chat template; use /v1/completions");
  if (ask.tool_choice == Ask::ToolChoice::kNone) {
    ask.chat.tools = {};
    ask.tools.clear();
  }
  const bool forces = ask.tool_choice == Ask::ToolChoice::kRequired;
  if (forces) {
    std::erase_if(ask.tools, [&](const grammar::Callable& tool) {
      return !ask.forced_tool.empty() && tool.name != ask.forced_tool;
    });
    order.options.language = grammar::compile_call(ask.tools, style_.form->call);
    order.options.spellings = call_spellings_;
  } else if (order.options.language && !ask.tools.empty()) {
    fail(
        "a schema for the answer leaves the model no way to call a tool; set tool_choice to none or "
        "required");
  }
  const bool constrained = order.options.language != nullptr;
  if (constrained && !ask.answer_start.empty())
    fail("an answer under a schema cannot have a given beginning; end with a user's message");

  style_.adapt(ask.chat);
  if (std::ranges::count(ask.chat.variables, "documents", &Json::Member::first) != 0) {
    ChatRequest bare = ask.chat;
    std::erase_if(bare.variables, [](const Json::Member& variable) { return variable.first == "documents"; });
    if (template_->render(bare).text == template_->render(ask.chat).text)
      fail("this model's chat template does not show documents; put them into a message");
  }
  const char* obstacle = forces        ? "a forced call"
                         : constrained ? "a schema"
                                       : "a given beginning of its answer";
  ChatPrompt prompt = constrained || !ask.answer_start.empty()
                          ? render_without_thinking(*template_, std::move(ask.chat), obstacle)
                          : template_->render(ask.chat);
  const Stage first = forces                   ? Stage::kCalls
                      : constrained            ? Stage::kText
                      : opens_thinking(prompt) ? Stage::kReasoning
                                               : Stage::kStart;
  if (forces) prompt.text += order.start = style_.form->start();
  prompt.literal.push_back({prompt.text.size(), prompt.text.size() + ask.answer_start.size()});
  order.prompts = {tokenizer_.encode(prompt.text + ask.answer_start, prompt.literal)};
  order.options.continues_prompt = !ask.answer_start.empty();

  order.options.shown_tokens = thinking_tokens_;
  order.parser = ReplyParser(first);
  if (ask.tools.empty()) return;
  order.options.shown_tokens.insert(call_tokens_.begin(), call_tokens_.end());
  order.parser = ReplyParser(first, std::make_shared<CallReader>(style_.forms_to_read(), ask.tools));
}

Order Prompter::order_for(Ask ask) const {
  Order order = {{}, ask.options, ask.choices, ReplyParser(Stage::kText), "", ask.one_call};
  if (ask.prompts.empty()) prepare_chat(ask, order);
  for (auto& prompt : ask.prompts) {
    const std::string* text = std::get_if<std::string>(&prompt);
    order.prompts.push_back(text != nullptr ? tokenizer_.add_special_tokens(tokenizer_.encode(*text))
                                            : std::get<1>(std::move(prompt)));
    order.options.continues_prompt = true;
  }
  return order;
}

}  // namespace zubda::server
