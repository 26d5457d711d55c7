#include "server/prompter.h"

#include <algorithm>
#include <random>

#include "base/error.h"

namespace zubda::server {
namespace {

bool ignores_documents(const ChatTemplate& chat_template, const ChatRequest& chat) {
  if (std::ranges::count(chat.variables, "documents", &Json::Member::first) == 0) return false;
  const std::string with_them = chat_template.render(chat).text;
  ChatRequest bare = chat;
  std::erase_if(bare.variables, [](const Json::Member& variable) { return variable.first == "documents"; });
  try {
    return chat_template.render(bare).text == with_them;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    return false;  // It cannot do without them.
  }
}

}  // namespace

using Stage = ReplyParser::Stage;

Prompter::Prompter(const ModelSource& source, Tokenizer tokenizer, CompletionRequest defaults,
                   bool fixed_seed)
    : tokenizer_(std::move(tokenizer)),
      template_(ChatTemplate::load(source)),
      style_(template_ ? ToolStyle::of(*template_) : ToolStyle()),
      defaults_(std::move(defaults)),
      fixed_seed_(fixed_seed) {
  if (template_) thinking_.emplace(*template_, tokenizer_);
  const std::vector<const CallForm*> forms = style_.forms_to_read();
  const CallForm within_call = {"", "", style_.form->call, "", {}};
  std::map<TokenId, std::string> forced_tokens;
  for (const std::string& special : tokenizer_.special_tokens()) {
    const TokenId token = tokenizer_.find(special).value_or(-1);
    if (std::ranges::any_of(forms, [&](const CallForm* form) { return form->has(special); }))
      call_tokens_[token] = special;
    if (within_call.has(special)) forced_tokens[token] = special;
  }
  call_spellings_ = defaults_.options.spellings = std::make_shared<grammar::Spellings>(tokenizer_);
  if (!forced_tokens.empty())
    call_spellings_ = std::make_shared<grammar::Spellings>(tokenizer_, forced_tokens);
}

CompletionRequest Prompter::blank_request() const {
  CompletionRequest completion = defaults_;
  if (!fixed_seed_) completion.options.sampling.seed = std::random_device()();
  return completion;
}

void Prompter::prepare_chat(CompletionRequest& completion, Order& order) const {
  if (!template_ || !thinking_) fail("this model has no chat template; use /v1/completions");
  if (completion.tool_choice == CompletionRequest::ToolChoice::kNone) {
    completion.chat.tools = {};
    completion.tools.clear();
  }
  const bool forces = completion.tool_choice == CompletionRequest::ToolChoice::kRequired;
  if (forces) {
    std::erase_if(completion.tools, [&](const grammar::Callable& tool) {
      return !completion.forced_tool.empty() && tool.name != completion.forced_tool;
    });
    order.options.language = grammar::compile_call(completion.tools, style_.form->call);
    order.options.spellings = call_spellings_;
  } else if (order.options.language && !completion.tools.empty()) {
    fail(
        "a schema for the answer leaves the model no way to call a tool; set tool_choice to none or "
        "required");
  }
  const bool constrained = order.options.language != nullptr;
  if (constrained && !completion.answer_start.empty())
    fail("an answer under a schema cannot have a given beginning; end with a user's message");

  style_.adapt(completion.chat);
  if (ignores_documents(*template_, completion.chat))
    fail("this model's chat template does not show documents; put them into a message");
  using Demand = ThinkingStyle::Demand;
  const Demand demand = forces                             ? Demand::kCall
                        : constrained                      ? Demand::kSchema
                        : !completion.answer_start.empty() ? Demand::kBeginning
                                                           : Demand::kNone;
  ThinkingPrompt prompt = thinking_->render(std::move(completion.chat), demand);
  if (forces) prompt.text += order.start = style_.form->start();
  prompt.literal.push_back({prompt.text.size(), prompt.text.size() + completion.answer_start.size()});
  order.prompts = {tokenizer_.encode(prompt.text + completion.answer_start, prompt.literal)};
  order.options.continues_prompt = !completion.answer_start.empty();

  order.options.thinking = prompt.thinking;
  order.parser = ReplyParser(prompt.thinking);
  if (completion.tools.empty()) return;
  order.options.shown_tokens = call_tokens_;
  const auto reader = std::make_shared<CallReader>(style_.forms_to_read(), completion.tools);
  order.parser = forces ? ReplyParser(Stage::kCalls, reader) : ReplyParser(prompt.thinking, reader);
}

Order Prompter::order_for(CompletionRequest completion) const {
  Order order = {{}, completion.options,  completion.choices,        ReplyParser(Stage::kText),
                 "", completion.one_call, completion.shows_reasoning};
  if (completion.prompts.empty()) prepare_chat(completion, order);
  for (auto& prompt : completion.prompts) {
    const std::string* text = std::get_if<std::string>(&prompt);
    order.prompts.push_back(text != nullptr ? tokenizer_.add_special_tokens(tokenizer_.encode(*text))
                                            : std::get<1>(std::move(prompt)));
    order.options.continues_prompt = true;
  }
  return order;
}

}  // namespace zubda::server
