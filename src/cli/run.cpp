#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "cli/answer_output.h"
#include "cli/commands.h"
#include "cli/draft_arguments.h"
#include "cli/generation_arguments.h"
#include "cli/model_command.h"
#include "cli/rank_report.h"
#include "engine/conversation.h"
#include "text/grammar/schema.h"

namespace zubda::cli {
namespace {

using api::require_utf8;

/// A context that shrinks to fit in memory leaves at least this after the prompt.
constexpr size_t kLeastAnswerTokens = 256;
/// How long a pipe may stay silent before a PROMPT is answered without it.
constexpr double kPipeGraceSeconds = 1;

class RunCommand final : public ModelCommand {
 public:
  Help help() const override {
    return {"run", "Answer a prompt, or chat",
            "zubda run HuggingFaceTB/SmolLM2-360M-Instruct \"Why is the sky blue?\""};
  }

  void declare(Arguments& arguments) override {
    declare_model_and_ranks(
        arguments, fmt::format("Tokens of prompt and answer. Default: {}, or the model's limit if less",
                               kDefaultContext));
    arguments.text("PROMPT", "", "Piped input is added to it. With neither, a chat begins",
                   [this](const std::string& text) {
                     wait_for_pipe_ = wait_for_pipe_ || text == "-";
                     if (text != "-") prompt_ = text;
                   });
    arguments.flag("--stdin", wait_for_pipe_, "Wait for piped input, however long it takes to begin");
    arguments.flag("--raw", raw_, "Continue the text as it is, without the chat template");
    arguments.text("--system", "TEXT", "The system message",
                   [this](const std::string& text) { system_ = text; });
    arguments.choice("--thinking", {"on", "off"},
                     "For templates that have enable_thinking. Default: the template's own",
                     [this](size_t index) {
                       variables_ = {{"enable_thinking", index == 0}};
                     });
    declare_generation(arguments, generation_);
    arguments.text("--schema", "FILE", "Answer in JSON that fits this JSON Schema",
                   [this](const std::string& path) { schema_ = path; });
    draft_.declare(arguments);
    model_.declare_trace(arguments);
  }

 private:
  void lead() override {
    const bool chatting = !prompt_ && !wait_for_pipe_ && standard_input_kind() == InputKind::kTerminal;
    if (raw_ && system_) fail_usage("--system needs the chat template; drop it or --raw");
    if (chatting && model_.json) fail_usage("--json prints one answer; give a PROMPT or pipe one in");
    if (!prompt_ && standard_input_kind() == InputKind::kNothing)
      fail_usage("give a PROMPT, pipe one in, or run on a terminal to chat");
    require_utf8("--system", system_.value_or(""));
    require_utf8("PROMPT", prompt_.value_or(""));

    std::shared_ptr<const grammar::Automaton> language;
    if (schema_)
      language = grammar::compile_schema({Json::load(*schema_, api::kMaxSchemaBytes), schema_->string()});
    const OpenedModel opened = open();
    tokenizer_ = Tokenizer::load(opened.folder);
    options_ = api::generation_options(generation_, GenerationDefaults::load(opened.folder, *tokenizer_));
    options_.continues_prompt = raw_;
    options_.language = language;
    if (language) options_.spellings = std::make_shared<grammar::Spellings>(*tokenizer_);
    options_.meter = metering_.meter();
    if (!raw_) {
      template_ = ChatTemplate::load(opened.folder);
      if (!template_)
        fail("{} has no chat template; add --raw to continue the text as it is", opened.folder.string());
      conversation_.emplace(*template_, *tokenizer_, system_, variables_);
    }
    model_.settle_memory(opened);
    if (chatting) chat(opened);
    const bool interrupted = !chatting && answer_once(opened) == Finish::kInterrupted;
    model_.finish_trace();
    if (interrupted) throw Interrupted();
  }

  std::unique_ptr<Engine> load_with_draft(const OpenedModel& opened) {
    if (schema_) model_.engine.other_bytes = model_.engine.other_bytes.value_or(0) + api::kMatcherBytes;
    draft_.load(model_, opened);
    return load(opened);
  }

  std::vector<TokenId> tokens_for(const std::string& text) const {
    return raw_ ? tokenizer_->add_special_tokens(tokenizer_->encode(text)) : conversation_->prompt_for(text);
  }

  /// The PROMPT, then piped input.
  std::string gather_prompt() const {
    const bool asked = !prompt_ || wait_for_pipe_;
    std::string prompt = prompt_.value_or("");

    const InputKind input = standard_input_kind();
    if (!asked && input == InputKind::kPipe && !wait_for_input(kPipeGraceSeconds - started_.seconds())) {
      note("Nothing came on standard input, so it is left out; add --stdin to wait for it");
    } else if (asked || input == InputKind::kPipe || input == InputKind::kFile) {
      std::string piped = undo_windows_line_ends(
          decode_text(read_standard_input(std::min<uint64_t>(api::kMaxPromptBytes,
                                                             model_.engine.ram.value_or(UINT64_MAX) / 8)),
                      "standard input"));
      if (piped.ends_with('\n') && !raw_) piped.pop_back();
      prompt += (prompt.empty() || piped.empty() ? "" : "\n\n") + piped;
    }
    return prompt;
  }

  Finish answer_once(const OpenedModel& opened) {
    // A silent pipe gets the loading time to speak. Otherwise the prompt is checked first, which fails
    // sooner, and counts in a budget.
    std::unique_ptr<Engine> engine;
    if (!given.contains("--ram") && standard_input_kind() == InputKind::kPipe && !wait_for_input(0)) {
      model_.keep_spare_bytes();
      engine = load_with_draft(opened);
    }
    const std::string text = gather_prompt();
    model_.check_room_for_text(opened, text.size());
    const std::vector<TokenId> prompt = tokens_for(text);
    check_prompt_length(text.empty() && !raw_ ? 0 : prompt.size(), context_for(opened.config, model_.engine),
                        opened.config.max_positions);
    if (!engine) {
      model_.engine.least_context = prompt.size() + std::min(options_.max_tokens, kLeastAnswerTokens);
      model_.settle_memory(opened);
      engine = load_with_draft(opened);
    }

    Sequence sequence = engine->new_sequence();
    return answer(*engine, sequence, prompt).finish;
  }

  void chat(const OpenedModel& opened) {
    model_.keep_spare_bytes();  // The messages are yet to come.
    const std::unique_ptr<Engine> engine = load_with_draft(opened);
    Sequence sequence = engine->new_sequence();
    note("Ctrl-C stops an answer, /clear forgets the chat, and /exit or Ctrl-D leaves.");
    for (;;) {
      try {
        const std::optional<std::string> message = read_message("> ");
        if (!message || *message == "/exit") return note("");
        if (*message == "/clear") {
          sequence.truncate(0);
          if (!raw_) conversation_.emplace(*template_, *tokenizer_, system_, variables_);
        } else if (!message->empty()) {
          require_utf8("the message", *message);
          const Generation reply = answer(*engine, sequence, tokens_for(*message));
          metering_.note_request(reply.usage);
          if (!raw_ && !reply.text.empty()) conversation_->add_exchange(*message, reply.text);
        }
      } catch (const Interrupted&) {
        note("\nUse /exit or Ctrl-D to leave.");
      } catch (const Error& error) {
        note(fmt::format("zubda: {}. The message was dropped; /clear starts a new chat.",
                         printable(error.what())));
      }
      clear_interrupt();
    }
  }

  Generation answer(Engine& engine, Sequence& sequence, std::span<const TokenId> prompt) {
    Generation result = generate(
        engine, sequence, *tokenizer_, prompt, options_,
        [&](std::string_view text) {
          if (!model_.json) print_answer_text(text);
        },
        draft_.speculator());
    if (schema_ && result.finish != Finish::kEndToken)
      note("The answer was cut short, so it does not fit the schema.");
    metering_.count(1, result.prompt_tokens - result.cached_tokens, result.decode_steps);
    if (model_.json) {
      print_json(metering_.with_report(answer_json(engine, result, options_)));
    } else if (!result.text.ends_with('\n')) {
      write_output("\n");
    }
    if (result.finish == Finish::kContextFull) {
      note(fmt::format(
          "The answer stopped at the end of the context, {} tokens; raise {} for more.", engine.context(),
          engine.context() < context_for(engine.decoder().config(), model_.engine) ? budget_flag(engine)
                                                                                   : "--context"));
    }
    note(describe_answer(engine, result) + describe_ranks(engine));
    return result;
  }

  GenerateOptions generation_;
  DraftArguments draft_{false};
  std::optional<Path> schema_;
  std::optional<std::string> prompt_;
  bool wait_for_pipe_ = false;
  std::optional<std::string> system_;
  Json::Object variables_;
  bool raw_ = false;

  Stopwatch started_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
  std::optional<Conversation> conversation_;
  GenerationOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace zubda::cli
