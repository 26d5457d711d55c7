#include <algorithm>

#include "base/error.h"
#include "base/progress.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/model_arguments.h"
#include "engine/evaluate.h"
#include "store/weight_files.h"

namespace zubda::cli {
namespace {

constexpr size_t kDefaultChunkTokens = 512;

class EvalCommand final : public Command {
 public:
  Help help() const override {
    return {"eval", "Measure perplexity on a text, and hash the logits",
            "zubda eval HuggingFaceTB/SmolLM2-135M-Instruct --text book.txt --context 512 --chunks 8"};
  }

  void declare(Arguments& arguments) override {
    model_.declare(arguments, fmt::format("Tokens per chunk. Default: {}", kDefaultChunkTokens));
    arguments.required("--text", "FILE", text_file_, "The text to score");
    arguments.count("--chunks", chunks_, 1, UINT32_MAX, "How many chunks, from the start. Default: all");
    arguments.text("--reference", "MODEL", "Also measure the KL divergence from this model",
                   [this](const std::string& model) { reference_ = model; });
    arguments.text("--save-logits", "FILE", "Write F32 logits, [chunks, context, vocabulary], as .npy",
                   [this](const std::string& path) { logits_path_ = path; });
  }

  void run() override {
    size_t& context = model_.engine.context;
    if (context != 0 && context < kMinEvaluationContext) {
      fail_usage("--context must be at least {}, to leave a token to score", kMinEvaluationContext);
    }
    const std::string text = read_text_file(text_file_);
    const OpenedModel opened = model_.open();
    context = context == 0 ? std::min(kDefaultChunkTokens, opened.config.max_positions)
                           : context_for(opened.config, model_.engine);
    const Tokenizer tokenizer = Tokenizer::load(opened.folder);
    const std::vector<TokenId> tokens = tokenizer.add_special_tokens(tokenizer.encode(text));

    const size_t available = tokens.size() / context;
    const size_t chunks = chunks_.value_or(std::max<size_t>(available, 1));
    if (chunks > available) {
      fail(
          "{} has {} tokens, enough for {} chunks of {} but not {}; lower --chunks or --context, or give "
          "more text",
          text_file_, tokens.size(), available, context, chunks);
    }
    const std::unique_ptr<AtomicFile> logits_file = create_logits_file(opened);
    const std::unique_ptr<Engine> engine = model_.load(opened);
    const std::unique_ptr<Engine> reference = load_reference(opened);
    const Evaluation result = evaluate(*engine, std::span(tokens).first(chunks * context),
                                       tokenizer.beginning_token(), logits_file.get(), reference.get());
    if (logits_file) logits_file->commit();

    if (model_.json) {
      Json::Object report = {{"perplexity", result.perplexity},
                             {"perplexity_error", result.perplexity_error},
                             {"logits_hash", result.logits_hash},
                             {"chunks", chunks},
                             {"context", context},
                             {"scored_tokens", result.scored_tokens}};
      if (reference) result.against_reference.describe(report);
      return print_json(with_engine_facts(std::move(report), *engine));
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
    note(describe(*engine));
  }

 private:
  std::unique_ptr<Engine> load_reference(const OpenedModel& opened) const {
    if (!reference_) return nullptr;
    ModelArguments original = model_;
    original.model = *reference_;
    original.engine.weights = WeightForm::kLossless;
    original.exact_requested = false;
    const OpenedModel other = original.open();
    if (other.config.vocabulary != opened.config.vocabulary) {
      fail("--reference {} has a vocabulary of {}, not {}; give the model that this one was made from",
           *reference_, other.config.vocabulary, opened.config.vocabulary);
    }
    return original.load(other);
  }

  std::unique_ptr<AtomicFile> create_logits_file(const OpenedModel& opened) const {
    if (!logits_path_) return nullptr;
    std::vector<Path> inputs = {text_file_};
    for (const std::string& name : list_folder(opened.folder)) {
      if (!name.ends_with(".npy")) inputs.push_back(opened.folder / name);
    }
    for (const OriginalFile& file : opened.tensors.files()) inputs.push_back(file.path);
    for (const Path& input : inputs) {
      std::error_code missing;
      if (std::filesystem::equivalent(input, *logits_path_, missing)) {
        fail_usage("--save-logits {} would overwrite an input; choose another name", *logits_path_);
      }
    }
    return std::make_unique<AtomicFile>(*logits_path_);
  }

  ModelArguments model_;
  std::string text_file_;
  std::optional<size_t> chunks_;
  std::optional<std::string> logits_path_;
  std::optional<std::string> reference_;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace zubda::cli
