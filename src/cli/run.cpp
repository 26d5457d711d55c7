#include <algorithm>

#include <fmt/ranges.h>

#include "api/input_room.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "cli/chat/chat.h"
#include "cli/chat/picture_paths.h"
#include "cli/commands.h"
#include "cli/model_command.h"
#include "text/grammar/schema.h"

namespace zubda::cli {
namespace {

using api::require_utf8;

/// How long a pipe may stay silent before a note says what is being waited for.
constexpr double kSilentPipeSeconds = 2;

class RunCommand final : public ModelCommand {
 public:
  Help help() const override {
    return {"run",
            "Answer a prompt, or chat",
            "zubda run HuggingFaceTB/SmolLM2-360M-Instruct\n"
            "zubda run HuggingFaceTB/SmolLM2-360M-Instruct \"Why is the sky blue?\"\n"
            "zubda run HuggingFaceTB/SmolVLM-256M-Instruct --image cat.jpg Describe this picture",
            {"--system", "--image", "--max-tokens", "--temperature", "--thinking", "--context", "--ram",
             "--verbose"}};
  }

  void declare(Arguments& arguments) override {
    declare_model_and_ranks(arguments, kContextHelp);
    arguments.texts("PROMPT", words_,
                    "Its words need no quotes. Piped input is added to it. With neither, a chat begins");
    arguments.flag("--stdin", wait_for_pipe_, "Add standard input to PROMPT even if it is a terminal");
    arguments.flag("--raw", raw_, "Continue the text as it is, without the chat template");
    arguments.text("--system", "TEXT", "The system message", system_);
    arguments.each("--image", "FILE", "A picture to ask about. May be repeated",
                   [this](const std::string& path) { images_.emplace_back(path); });
    settings_.declare(arguments);
    model_.declare_sight(arguments);
    arguments.text("--schema", "FILE", "Answer in JSON that fits this JSON Schema", schema_);
    model_.declare_draft(arguments);
    model_.declare_trace(arguments);
  }

 private:
  void lead() override {
    if (words_ == std::vector<std::string>{"-"}) {
      wait_for_pipe_ = true;
    } else if (!words_.empty()) {
      prompt_ = fmt::format("{}", fmt::join(words_, " "));
    }
    const bool chatting = !prompt_ && !wait_for_pipe_ &&
                          (standard_input_kind() == InputKind::kTerminal || is_relayed_terminal());
    for (const char* flag : {"--system", "--thinking", "--image"}) {
      if (raw_ && given.contains(flag)) fail_usage("{} needs the chat template; drop it or --raw", flag);
    }
    if (images_.size() > vision::kMaxPictures)
      fail_usage("--image may be given {} times", vision::kMaxPictures);
    for (const Path& image : images_) {
      if (std::error_code ignored; !exists(image, ignored))
        fail("--image {} does not exist", printable(image.string()));
    }
    if (chatting && model_.json) fail_usage("--json prints one answer; give a PROMPT or pipe one in");
    if (!prompt_ && images_.empty() && standard_input_kind() == InputKind::kNothing)
      fail_usage("give a PROMPT, pipe one in, or run on a terminal to chat");
    require_utf8("--system", system_.value_or(""));
    if (system_ && system_->ends_with('\r')) {  // "$(cat FILE)" takes only the last LF off a Windows file.
      system_ = undo_windows_line_ends(*system_ + '\n');
      system_->pop_back();
    }
    if (system_) system_ = decode_text(*system_, "--system");
    require_utf8("PROMPT", prompt_.value_or(""));

    // A fault in the schema shows before a download, unless the budget may refuse it.
    std::string schema = schema_ ? read_file(*schema_, api::kMaxSchemaBytes) : "";
    const uint64_t schema_bytes = schema_ ? api::schema_bytes(schema.size()) : 0;
    std::shared_ptr<const grammar::Automaton> language;
    const auto compile = [&] {
      const std::string name = schema_->string();
      language = grammar::compile_schema({Json::parse(decode_text(std::move(schema), name), name), name});
      release_freed_memory();
    };
    if (schema_ && schema_bytes <= api::room_left(model_.runtime().ram)) compile();
    model_.config();

    if (schema_ && !language) {
      model_.check_room_for_input(schema_bytes);
      compile();
    }
    settings_.complete(model_.modelfile);
    if (model_.modelfile.has_template && !raw_)
      note("The Modelfile's TEMPLATE is written for Go, so the chat uses the template in the GGUF file.");
    Answerer answerer(model_, metering_, settings_, raw_, language);
    for (const Path& image : images_) model_.engine.pictures.push_back(answerer.pictures().from_file(image));
    if (chatting) chat(answerer);
    const bool interrupted = !chatting && answer_once(answerer) == Finish::kInterrupted;
    model_.finish_trace();
    if (interrupted) throw Interrupted();
  }

  std::vector<ChatMessage> opening() const {
    const Modelfile& own = model_.modelfile;
    std::vector<ChatMessage> messages;
    if (system_ || !own.system.empty()) messages.push_back({"system", system_.value_or(own.system)});
    for (const JsonField& message : JsonField(own.messages, "the Modelfile").items())
      messages.push_back({api::template_role(message["role"].string()), message["content"].string()});
    return messages;
  }

  /// mpirun makes a pipe of whatever it reads, even of a terminal at which nobody means to type.
  static bool is_relayed_terminal() {
    return standard_input_kind() == InputKind::kPipe && is_under_mpirun() && launcher_reads_terminal();
  }

  static bool has_piped_input() {
    const InputKind input = standard_input_kind();
    return input == InputKind::kFile || (input == InputKind::kPipe && !is_relayed_terminal());
  }

  /// The PROMPT, then piped input, to its end.
  std::string gather_prompt() {
    if (prompt_ && !wait_for_pipe_ && !has_piped_input()) return *prompt_;
    if (prompt_ && !wait_for_pipe_ && !wait_for_input(kSilentPipeSeconds))
      note("Waiting for standard input; if nothing is to come there, add < /dev/null");
    std::string text = undo_windows_line_ends(
        decode_text(api::read_within(model_.runtime().ram, api::kMaxPromptBytes, &read_standard_input),
                    "standard input"));
    if (text.ends_with('\n') && !raw_) text.pop_back();
    if (prompt_ && !prompt_->empty()) text.insert(0, *prompt_ + (text.empty() ? "" : "\n\n"));
    return text;
  }

  Finish answer_once(Answerer& answerer) {
    constexpr size_t kSearchedBytes = 4096;
    // The prompt comes before the model, so that it counts in the budget, and a fault in it shows sooner.
    std::vector<ChatMessage> messages = opening();
    messages.push_back({"user", gather_prompt(), "", model_.engine.pictures});
    for (const PicturePath& named :
         find_picture_paths(images_.empty() && !raw_ ? messages.back().text.substr(0, kSearchedBytes) : "")) {
      if (named.exists && answerer.pictures().can_be_read())
        note("The model gets only the name of {}; to show it the picture, add --image",
             printable(named.path.string()));
    }
    const bool is_empty = messages.back().text.empty() && images_.empty();
    model_.check_room_for_input(answerer.bytes_to_read(messages.back().text));
    const Answerer::Prompt prompt = answerer.prompt_for(messages);
    check_prompt_length(is_empty && !raw_ ? 0 : prompt.tokens.size(), model_.most_context(),
                        model_.config().max_positions);
    model_.engine.least_context =
        prompt.tokens.size() + std::min(answerer.options().max_tokens, kLeastAnswerTokens);
    model_.settle_memory(schema_ ? api::kMatcherBytes : 0);
    const api::LoadedModel loaded = load();
    Sequence sequence = loaded.engine->new_sequence();
    return answerer.answer(loaded, sequence, prompt).finish;
  }

  void chat(Answerer& answerer) {
    model_.settle_memory(schema_ ? api::kMatcherBytes : 0);
    model_.keep_spare_bytes();  // The messages are yet to come.
    const api::LoadedModel loaded = load();
    Chat(answerer, loaded, model_.runtime().ram, metering_, opening(), model_.engine.pictures).run();
  }

  AnswerSettings settings_;
  std::vector<std::string> words_;
  std::vector<Path> images_;
  std::optional<Path> schema_;
  std::optional<std::string> prompt_;
  bool wait_for_pipe_ = false;
  std::optional<std::string> system_;

  bool raw_ = false;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace zubda::cli
