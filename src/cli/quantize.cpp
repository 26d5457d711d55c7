#include "api/quantizing.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/terminal.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "cli/encoders/encoder_job.h"
#include "cli/metering.h"
#include "encoders/quantizing/ladder.h"

namespace zubda::cli {
namespace {

class QuantizeCommand final : public Command {
 public:
  Help help() const override {
    return {"quantize", "Make the best model within a size, or the smallest within a loss of quality",
            "zubda quantize HuggingFaceTB/SmolLM2-360M-Instruct -o smol-small --max-size 220M"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, model_);
    arguments.required("-o,--output", "PATH", output_,
                       "The folder to write, or a .gguf file for llama.cpp and Ollama");
    arguments.size("--max-size", goal_.max_size, "The most that the weights file may take");
    arguments.size("--fit", goal_.fit, "The memory that the model must run in, with its KV cache");
    arguments.count("--context", goal_.context, 1, INT32_MAX,
                    "For --fit: the tokens of that cache. Default: as in run");
    arguments.number("--max-kld", goal_.max_kld, 1e-9, 100,
                     "The most KL divergence from the original, in nats");
    arguments.text("--max-drop", "PERCENT",
                   "The most that perplexity may rise, or the points that a classifier may lose",
                   [this](const std::string& text) { goal_.max_drop = parse_percent("--max-drop", text); });
    arguments.choice("--method", kMethodNames.words(),
                     "Use this method alone. Default: as far as the budget needs",
                     [this](size_t index) { goal_.method = kMethodNames[index].second; });
    arguments.text(
        "--data", "PATH",
        "Text to calibrate and check on (default: text that the model writes), or a classifier's examples",
        goal_.data);
    arguments.count("--calibration-tokens", goal_.calibration_tokens, 512, api::kMostQuantizingTokens,
                    "Default: 12288 to 49152, by the model's width and the size");
    arguments.count("--training-tokens", goal_.training_tokens, 1024, api::kMostQuantizingTokens,
                    fmt::format("For qat. Default: {}", QuantizeOptions().training_tokens));
    arguments.count("--epochs", goal_.epochs, 1, api::kMostEpochs,
                    fmt::format("For qat. Default: {}", QuantizeOptions().epochs));
    arguments.choice("--bits", {"8", "7", "4"},
                     "Of a classifier's weights. 7 is faster on x86 without VNNI, and is tried first there",
                     [this](size_t index) { goal_.bits = index == 2 ? 4 : 8 - index; });
    arguments.count("--steps", goal_.steps, 1, api::kMostTrainingSteps,
                    fmt::format("For a classifier's qat. Default: {}", encoders::TrainingOptions().steps));
    arguments.choice("--teacher", {"original", "labels"},
                     "What a classifier's qat learns from. Default: the original's outputs",
                     [this](size_t index) { goal_.teacher = index == 1 ? "labels" : "original"; });
    arguments.text("--cache", "DIR", "Keeps statistics and training for later runs. Default: ~/.cache/zubda",
                   goal_.cache);
    arguments.flag("--force", force_, "Replace a file, or the model that Zubda wrote in a folder");
    arguments.size("--ram", goal_.ram,
                   "The most memory for the whole process. Default: nearly all that is available");
    arguments.count("--threads", threads_, 1, kMaxThreads, "Default: the usable CPUs");
    declare_description(arguments, description_);
    declare_json(arguments, json_);
    metering_.declare(arguments);
  }

  void run() override {
    metering_.options().counts_gpus = false;
    const Metering::Scope metered = metering_.start();
    const api::Quantized result = api::quantize_any(model_, {output_, force_, threads_}, goal_, description_);
    if (goal_.ram) note("Peak memory: {} bytes", with_commas(peak_resident_bytes()));
    json_ ? print_json(metering_.with_report(result.report)) : write_output(result.table);
    if (!json_) metering_.note_report();
    result.require_met();
    if (!json_) write_output(fmt::format("{}: {}\n", printable(output_), result.summary));
  }

 private:
  std::string model_;
  std::string output_;
  QuantizeGoal goal_;
  encoders::Description description_;
  bool force_ = false;
  size_t threads_ = 0;
  Metering metering_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_quantize_command() { return std::make_unique<QuantizeCommand>(); }

}  // namespace zubda::cli
