#include "base/error.h"
#include "base/text_file.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/encoders/span_output.h"

namespace zubda::cli {
namespace {

class AnswerCommand final : public Command {
 public:
  Help help() const override {
    return {
        "answer", "Find the answers to questions in a text",
        R"(zubda answer distilbert/distilbert-base-cased-distilled-squad "Who built it?" --context report.txt)"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, job_.model);
    inputs_.declare(arguments, "Questions, or files of them, which may have a context for each");
    arguments.text("--context", "FILE|TEXT", "The text that holds the answers, of any length", context_);
    arguments.count("--top", top_, 1, 100, "Answers for each question. Default: 1");
    job_.declare(arguments);
    metering_.declare(arguments);
  }

  void run() override {
    metering_.options().counts_gpus = false;
    const Metering::Scope metered = metering_.start();
    const encoders::Model model = job_.open();
    if (model.config.task != encoders::Task::kAnswers)
      fail("{} has no head that finds answers; give a model that was trained for question answering",
           job_.model);
    std::vector<encoders::Example> examples = inputs_.read(*this, job_, model);
    const bool has_own = std::ranges::any_of(
        examples, [](const encoders::Example& example) { return example.text_pair.has_value(); });
    if (has_own == context_.has_value())
      fail_usage("give either --context, or a file with the columns question and context");
    if (context_) {
      std::error_code missing;
      const bool is_file = std::filesystem::exists(*context_, missing) || encoders::is_data_name(*context_);
      const std::string text =
          is_file ? read_text_file(*context_, job_.data_options(false).most_bytes / examples.size())
                  : *context_;
      if (trim(text).empty())
        fail("--context {} is empty; give the text that holds the answers", quote(*context_));
      for (encoders::Example& example : examples) example.text_pair = text;
    }
    print_spans(job_, metering_, model, examples, top_);
  }

 private:
  EncoderJob job_;
  Inputs inputs_;
  std::optional<std::string> context_;
  size_t top_ = 1;
  Metering metering_;
};

}  // namespace

std::unique_ptr<Command> make_answer_command() { return std::make_unique<AnswerCommand>(); }

}  // namespace zubda::cli
