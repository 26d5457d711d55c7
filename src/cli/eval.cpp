#include "api/evaluation.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/encoders/encoder_job.h"
#include "cli/model_command.h"

namespace zubda::cli {
namespace {

class EvalCommand final : public ModelCommand {
 public:
  Help help() const override {
    return {"eval", "Measure perplexity on a text or accuracy on examples, and hash the logits",
            "zubda eval HuggingFaceTB/SmolLM2-135M-Instruct --text book.txt --context 512 --chunks 8"};
  }

  void declare(Arguments& arguments) override {
    declare_model_and_ranks(arguments,
                            fmt::format("Tokens per chunk. Default: {}", api::kDefaultChunkTokens));
    arguments.text("--text", "FILE", "The text to score a language model on", options_.text_file);
    arguments.text("--data", "PATH", "The examples to score a classifier or a text encoder on", data_);
    arguments.count("--chunks", options_.chunks, 1, UINT32_MAX,
                    "How many chunks, from the start. Default: all");
    arguments.text("--reference", "MODEL",
                   "Also measure the KL divergence from this model, which runs on the CPU",
                   options_.reference);
    arguments.output("--save-logits", logits_path_, {".npy"},
                     "Write F32 logits, [chunks, context, vocabulary], as .npy");
    arguments.output("--save-routing", routing_path_, {".safetensors"},
                     "Record the experts that each token chooses, for `zubda balance`");
    model_.declare_trace(arguments);
    declare_description(arguments, model_.description);
  }

 private:
  void lead() override {
    if (given.contains("--text") == data_.has_value())
      fail_usage("give --text for a language model, or --data for a classifier; see zubda eval --help");
    if (data_) return evaluate_encoder(EncoderJob::of(*this, model_), *data_, options_.reference, metering_);
    refuse_shared_outputs(
        {{"--trace", model_.trace}, {"--save-logits", logits_path_}, {"--save-routing", routing_path_}});
    model_.inputs.emplace_back(options_.text_file);
    options_.records_routing = routing_path_.has_value();
    api::TextEvaluation evaluation(model_, options_);
    const size_t chunks = evaluation.chunks;
    const size_t context = model_.engine.context;
    const bool reference = options_.reference.has_value();
    const std::unique_ptr<AtomicFile> logits_file = create("--save-logits", logits_path_);
    const std::unique_ptr<AtomicFile> routing_file = create("--save-routing", routing_path_);

    const std::unique_ptr<Engine> engine = load().engine;
    Meter::Region request = region_of(metering_.meter(), "request");
    Meter::Region prefill = region_of(metering_.meter(), "prefill");
    const Evaluation result = evaluation.run(*engine, logits_file.get());
    prefill.stop();
    request.stop();
    metering_.count(chunks, chunks * context, 0);
    if (reference) metering_.add_flag({"with_reference", "The energy includes that of the reference model"});
    if (logits_file) logits_file->commit();
    if (evaluation.routing) evaluation.routing->write(*routing_file);
    model_.finish_trace();

    if (model_.json) {
      Json::Object report = {{"perplexity", result.perplexity},
                             {"perplexity_error", result.perplexity_error},
                             {"logits_hash", result.logits_hash},
                             {"chunks", chunks},
                             {"context", context},
                             {"scored_tokens", result.scored_tokens}};
      if (reference) result.against_reference.describe(report);
      add_traffic(report, *engine, engine->traffic(), chunks * context);
      return print_json(metering_.with_report(with_engine_facts(std::move(report), *engine)));
    }
    write_output(fmt::format("perplexity   {:.4f} +/- {:.4f} over {} tokens, in {} of {}\nlogits hash  {}\n",
                             result.perplexity, result.perplexity_error, result.scored_tokens,
                             counted(chunks, "chunk"), context, result.logits_hash));
    if (const Quality& quality = result.against_reference; reference) {
      write_output(
          fmt::format("KL divergence {:.5f} +/- {:.5f}\nsame top token {:.2f}% +/- {:.2f}%\nperplexity "
                      "{:+.2f}% +/- {:.2f}% against the reference's {:.4f}\n",
                      quality.divergence.mean(), quality.divergence.error(), 100 * quality.agreement.mean(),
                      100 * quality.agreement.error(), 100 * quality.drop(), 100 * quality.drop_error(),
                      quality.reference_perplexity()));
    }
    note(describe(*engine) + describe_traffic(*engine, engine->traffic(), chunks * context) +
         describe_ranks(*engine));
  }

  std::unique_ptr<AtomicFile> create(std::string_view flag, const std::optional<Path>& path) {
    if (!path) return nullptr;
    model_.check_output(flag, *path);
    return std::make_unique<AtomicFile>(*path);
  }

  api::EvaluationOptions options_;
  std::optional<Path> data_;
  std::optional<Path> logits_path_;
  std::optional<Path> routing_path_;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace zubda::cli
