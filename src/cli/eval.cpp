#include <algorithm>

#include "api/input_room.h"
#include "api/reference.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/prose_file.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/encoders/encoder_job.h"
#include "cli/model_command.h"
#include "cli/rank_report.h"
#include "engine/evaluate.h"
#include "parallel/balance/routing_trace.h"

namespace zubda::cli {
namespace {

constexpr size_t kDefaultChunkTokens = 512;

class EvalCommand final : public ModelCommand {
 public:
  Help help() const override {
    return {"eval", "Measure perplexity on a text or accuracy on examples, and hash the logits",
            "zubda eval HuggingFaceTB/SmolLM2-135M-Instruct --text book.txt --context 512 --chunks 8"};
  }

  void declare(Arguments& arguments) override {
    declare_model_and_ranks(arguments, fmt::format("Tokens per chunk. Default: {}", kDefaultChunkTokens));
    arguments.text("--text", "FILE", "The text to score a language model on",
                   [this](const std::string& path) { text_file_ = path; });
    arguments.text("--data", "PATH", "The examples to score a classifier or a text encoder on",
                   [this](const std::string& path) { data_ = path; });
    arguments.count("--chunks", chunks_, 1, UINT32_MAX, "How many chunks, from the start. Default: all");
    arguments.text("--reference", "MODEL",
                   "Also measure the KL divergence from this model, which runs on the CPU",
                   [this](const std::string& model) { reference_ = model; });
    arguments.output("--save-logits", logits_path_, {".npy"},
                     "Write F32 logits, [chunks, context, vocabulary], as .npy");
    arguments.output("--save-routing", routing_path_, {".safetensors"},
                     "Record the experts that each token chooses, for `zubda balance`");
    model_.declare_trace(arguments);
  }

 private:
  void lead() override {
    if (given.contains("--text") == data_.has_value())
      fail_usage("give --text for a language model, or --data for a classifier; see zubda eval --help");
    if (data_) return evaluate_encoder(EncoderJob::of(*this, model_), *data_, reference_, metering_);
    size_t& context = model_.engine.context;
    if (context != 0 && context < kMinEvaluationContext) {
      fail_usage("--context must be at least {}, to leave a token to score", kMinEvaluationContext);
    }
    refuse_shared_outputs(
        {{"--trace", model_.trace}, {"--save-logits", logits_path_}, {"--save-routing", routing_path_}});
    // A text that the budget may refuse is read later. Any other fault in it shows before a download.
    const std::optional<uint64_t> file_bytes = api::prose_file_bytes(text_file_);
    const bool later = file_bytes && (model_.engine.ram || *file_bytes > api::room_left({}));
    std::string text = later ? "" : api::read_within(model_.engine.ram, kMaxTextFileBytes, [&](size_t limit) {
      return read_prose(text_file_, limit);
    });
    model_.inputs.emplace_back(text_file_);
    const OpenedModel opened = open();
    context = context == 0 ? std::min(kDefaultChunkTokens, opened.config.max_positions)
                           : context_for(opened.config, model_.engine);
    if (later) {
      model_.check_room_for_input(opened, *file_bytes);
      text = read_prose(text_file_);
    }
    model_.check_room_for_input(opened, api::tokenizing_bytes(text));
    const Tokenizer tokenizer = Tokenizer::load(*opened.source);
    const std::vector<TokenId> tokens = tokenizer.add_special_tokens(tokenizer.encode(text));

    std::string().swap(text);

    const size_t available = tokens.size() / context;
    const size_t chunks = chunks_.value_or(std::max<size_t>(available, 1));
    if (chunks > available) {
      fail(
          "{} has {} tokens, enough for {} chunks of {} but not {}; lower --chunks or --context, or give "
          "more text",
          text_file_, tokens.size(), available, context, chunks);
    }
    const std::unique_ptr<AtomicFile> logits_file = create("--save-logits", logits_path_, opened);
    const std::unique_ptr<AtomicFile> routing_file = create("--save-routing", routing_path_, opened);
    std::optional<parallel::RoutingTrace> routing;
    if (routing_file) {
      const parallel::RoutingTrace::Shape shape = routing_shape(opened.config, chunks);
      model_.check_room_for_input(opened, shape.checked_bytes() + tokens.size() * sizeof(TokenId));
      routing.emplace(shape);
    }
    plan_chunks(chunks);
    // The reference's logits wait for the model's, a chunk at a time.
    model_.settle_memory(opened,
                         reference_ ? divide_up(context, 2) * opened.config.vocabulary * sizeof(float) : 0);
    const std::span<const TokenId> scored = std::span(tokens).first(chunks * context);
    const auto [reference, shared_ids] =
        reference_ ? api::load_reference(*reference_, model_, opened, tokenizer, scored) : api::Reference();

    const std::unique_ptr<Engine> engine = load(opened);
    if (routing) record(*engine, *routing);
    Meter::Region request = region_of(metering_.meter(), "request");
    Meter::Region prefill = region_of(metering_.meter(), "prefill");
    const Evaluation result = evaluate(*engine, scored, tokenizer.beginning_token(), logits_file.get(),
                                       reference.get(), shared_ids);
    prefill.stop();
    request.stop();
    metering_.count(chunks, chunks * context, 0);
    if (reference) metering_.add_flag({"with_reference", "The energy includes that of the reference model"});
    if (logits_file) logits_file->commit();
    if (routing) routing->write(*routing_file);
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

  std::unique_ptr<AtomicFile> create(std::string_view flag, const std::optional<Path>& path,
                                     const OpenedModel& opened) const {
    if (!path) return nullptr;
    model_.check_output(flag, *path, opened);
    return std::make_unique<AtomicFile>(*path);
  }

  /// Chunks that fit in a batch run together. On tensor cores that changes bits, so no budget may decide it.
  void plan_chunks(size_t chunks) {
    EngineOptions& engine = model_.engine;
    engine.sequences_may_shrink = !engine.device || engine.strict;
    if (engine.sequences_may_shrink || engine.process_group != nullptr)
      engine.sequences = std::min(chunks, chunks_per_batch(batch_for(engine), engine.context));
  }

  parallel::RoutingTrace::Shape routing_shape(const DecoderConfig& config, size_t chunks) const {
    const size_t layers = parallel::expert_layers(config).size();
    if (layers == 0)
      fail("{} is a dense model, which has no routing; leave out --save-routing", model_.model);
    return {layers, chunks, model_.engine.context, config.routing.experts_per_token, config.routing.experts};
  }

  static void record(Engine& engine, parallel::RoutingTrace& trace) {
    engine.watch_choices([&trace, layers = parallel::expert_layers(engine.decoder().config())](
                             size_t layer, size_t first_token, std::span<const WeightedRow> choices) {
      trace.record(std::ranges::find(layers, layer) - layers.begin(), first_token, choices);
    });
  }

  std::string text_file_;
  std::optional<Path> data_;
  std::optional<size_t> chunks_;
  std::optional<Path> logits_path_;
  std::optional<Path> routing_path_;
  std::optional<std::string> reference_;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace zubda::cli
