#include "server/prompter.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/words.h"

namespace zubda::server {

using Stage = ReplyParser::Stage;

Prompter::Prompter(const Path& folder, Tokenizer tokenizer, Ask defaults, bool fixed_seed)
    : tokenizer_(std::move(tokenizer)),
      template_(ChatTemplate::load(folder)),
      style_(template_ ? ToolStyle::of(*template_) : ToolStyle()),
      defaults_(std::move(defaults)),
      fixed_seed_(fixed_seed) {
  defaults_.options.spellings = std::make_shared<grammar::Spellings>(tokenizer_);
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
    order.options.language = grammar::compile_call(ask.tools, style_.arguments_key);
  } else if (order.options.language && !ask.tools.empty()) {
    fail(
        "a schema for the answer leaves the model no way to call a tool; set tool_choice to none or "
        "required");
  }
  const bool constrained = order.options.language != nullptr;
  if (constrained && !ask.answer_start.empty())
    fail("an answer under a schema cannot have a given beginning; end with a user's message");

  style_.adapt(ask.chat);
  ChatPrompt prompt = template_->render(ask.chat);
  bool is_thinking = trim(prompt.text).ends_with(kThinkingOpens);
  if (is_thinking && (constrained || !ask.answer_start.empty())) {
    prompt.text += fmt::format("\n{}\n\n", kThinkingCloses);
    is_thinking = false;
  }
  if (forces) prompt.text += order.start = style_.opening;
  prompt.literal.push_back({prompt.text.size(), prompt.text.size() + ask.answer_start.size()});
  order.prompts = {tokenizer_.encode(prompt.text + ask.answer_start, prompt.literal)};
  order.options.continues_prompt = !ask.answer_start.empty();

  std::vector<std::string> names;
  for (const grammar::Callable& tool : ask.tools) names.push_back(tool.name);
  for (const std::string& special : tokenizer_.special_tokens()) {
    // Those between a call's name and its arguments count too.
    const bool of_calls = !names.empty() && (special == style_.marker || special == "[ARGS]" ||
                                             lower_case(special).find("tool") != std::string::npos);
    if (of_calls || special == kThinkingOpens || special == kThinkingCloses)
      order.options.shown_tokens[tokenizer_.find(special).value_or(-1)] = special;
  }
  order.parser = {forces        ? Stage::kCalls
                  : is_thinking ? Stage::kReasoning
                  : constrained ? Stage::kText
                                : Stage::kStart,
                  style_.marker, std::move(names)};
}

Order Prompter::order_for(Ask ask) const {
  Order order = {{}, ask.options, ask.choices, {Stage::kText, "", {}}, "", ask.one_call};
  if (ask.prompts.empty()) prepare_chat(ask, order);
  for (auto& prompt : ask.prompts) {
    const std::string* text = std::get_if<std::string>(&prompt);
    order.prompts.push_back(text != nullptr ? tokenizer_.add_special_tokens(tokenizer_.encode(*text))
                                            : std::get<1>(std::move(prompt)));
    order.options.continues_prompt = true;
  }
  if (order.options.language) order.options.stop_strings.clear();  // They would cut the JSON short.
  return order;
}

}  // namespace zubda::server
