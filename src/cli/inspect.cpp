#include "api/survey_report.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"

namespace zubda::cli {
namespace {

class InspectCommand final : public Command {
 public:
  Help help() const override {
    return {"inspect", "Say how much smaller a model can be without losing a bit",
            "zubda inspect HuggingFaceTB/SmolLM2-360M-Instruct --gpu-memory 80G"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, model_);
    arguments.flag("--tensors", options_.list_tensors,
                   "List each tensor, with its bits per weight in each form");
    arguments.size("--gpu-memory", options_.card_bytes, "Count the cards of this size that the weights need");
    declare_stream_threads(arguments, threads_);
    declare_json(arguments, json_);
  }

  void run() override {
    const OriginalFiles source = api::open_files(model_);
    api::refuse_quantized(source, model_);
    const Survey survey = Survey::take(source, threads_);
    json_ ? print_json(survey_json(survey, options_)) : write_output(survey_text(survey, options_));
  }

 private:
  std::string model_;
  api::SurveyOptions options_;
  size_t threads_ = 0;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace zubda::cli
