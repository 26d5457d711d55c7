#include "api/quantizing.h"

#include "api/encoder_setup.h"
#include "api/model_setup.h"
#include "api/option_values.h"
#include "encoders/quantizing/ladder.h"
#include "quantize/from_hub.h"
#include "quantize/gguf/output.h"
#include "quantize/model_card.h"
#include "quantize/report.h"
#include "store/hub/needed_files.h"

namespace zubda::api {
namespace {

void require_budget(const QuantizeGoal& goal) {
  if (!goal.max_size && !goal.fit && !goal.max_kld && !goal.max_drop)
    fail_usage("give a budget: --max-size, --fit, --max-kld or --max-drop");
}

void check_ranges(const QuantizeGoal& goal) {
  check_range("--max-kld", goal.max_kld, 1e-9, 100);
  check_range("--max-drop", goal.max_drop, 1e-12, 100);
  check_range("--calibration-tokens", goal.calibration_tokens, 512, kMostQuantizingTokens);
  check_range("--training-tokens", goal.training_tokens, 1024, kMostQuantizingTokens);
  check_range("--epochs", goal.epochs, 1, kMostEpochs);
  check_range("--steps", goal.steps, 1, kMostTrainingSteps);
  check_range("--context", goal.context, 1, INT32_MAX);
  if (goal.fit && goal.max_size) fail_usage("--fit works out --max-size; give one of them");
  if (goal.context && !goal.fit) fail_usage("--context is only for --fit; add that, or leave it out");
  if (goal.bits) index_of_choice("--bits", {"8", "7", "4"}, std::to_string(*goal.bits));
}

/// Fills in what both ladders take.
template <typename Options>
Options common_options(const WriteOptions& output, const QuantizeGoal& goal) {
  Options options;
  options.max_drop = goal.max_drop;
  if (goal.method) options.method = value_of_choice("--method", kMethodNames, *goal.method);
  options.data = goal.data;
  options.cache = goal.cache.value_or("");
  options.ram = goal.ram;
  options.output = output;
  return options;
}

Quantized quantize_language_model(const std::string& name, hub::LocatedModel& model,
                                  const WriteOptions& output, const QuantizeGoal& goal) {
  require_budget(goal);
  refuse_options({{"--bits", goal.bits.has_value()},
                  {"--steps", goal.steps.has_value()},
                  {"--teacher", goal.teacher.has_value()}},
                 kLanguageModels);
  auto options = common_options<QuantizeOptions>(output, goal);
  options.max_bytes = goal.max_size;
  options.max_divergence = goal.max_kld;
  options.calibration_tokens = goal.calibration_tokens;
  options.training_tokens = goal.training_tokens.value_or(options.training_tokens);
  options.epochs = goal.epochs.value_or(options.epochs);
  options.fit_bytes = goal.fit;
  options.context = goal.context;
  options.source_name = name;
  if (model.shards && (!can_quantize_from_hub(*model.shards, options) ||
                       QuantizationConfig::load(*open_source(hub::without_gguf(model.path)))))
    model.download();
  fetch_licence(name);
  const QuantizeResult result =
      model.shards ? quantize_from_hub(*model.shards, options) : quantize(model.path, options);
  const Candidate& chosen = result.candidates[result.chosen];
  return {report_json(result, options), report_table(result), summarize(chosen), chosen.meets_budget,
          "the budget"};
}

Quantized quantize_encoder(const Path& path, const WriteOptions& output, const QuantizeGoal& goal,
                           const encoders::Description& description) {
  refuse_options({{"--max-size", goal.max_size.has_value()},
                  {"--fit", goal.fit.has_value()},
                  {"--max-kld", goal.max_kld.has_value()},
                  {"--calibration-tokens", goal.calibration_tokens.has_value()},
                  {"--training-tokens", goal.training_tokens.has_value()},
                  {"--epochs", goal.epochs.has_value()}},
                 fmt::format("{}, which take --max-drop, --bits and --steps", kEncoders));
  if (has_gguf_name(output.output))
    fail_usage("only language models are written as GGUF; give a folder as the output");
  auto options = common_options<encoders::LadderOptions>(output, goal);
  options.description = description;
  if (goal.bits) options.bits = static_cast<int>(*goal.bits);
  options.training.steps = goal.steps.value_or(options.training.steps);
  options.training.from_labels =
      goal.teacher && index_of_choice("--teacher", {"original", "labels"}, *goal.teacher) == 1;
  const encoders::LadderResult result = encoders::climb(path, options);
  const encoders::Rung& chosen = result.rungs[result.chosen];
  return {report_json(result, options), report_text(result, options), summarize(chosen), chosen.meets_budget,
          "--max-drop"};
}

void check_runnable(const ModelSource& source) {
  if (!encoders::Config::describes(source)) {
    load_language_config(source);
  } else if (encoders::Config::load(source).image) {
    return;
  }
  Tokenizer::load(source);
}

}  // namespace

void Quantized::require_met() const {
  if (!met)
    fail("the budget cannot be met, so nothing was written. The nearest is {}; raise {}", summary, budget);
}

Quantized quantize_any(const std::string& model, const WriteOptions& output, const QuantizeGoal& goal,
                       const encoders::Description& description) {
  check_ranges(goal);
  // Only a classifier can do without a budget, and then it has data or a method.
  if (!goal.data && !goal.method) require_budget(goal);
  // Any other method reads the original more than once.
  const bool may_stream = goal.method == kMethodNames.of(Method::kDynamic);
  hub::LocatedModel located(model, check_runnable, may_stream);
  if (!encoders::Config::describes(
          *open_source(located.shards ? hub::without_gguf(located.path) : located.path), description)) {
    if (!description.empty()) refuse_description(model);
    return quantize_language_model(model, located, output, goal);
  }
  located.download();
  return quantize_encoder(located.path, output, goal, description);
}

uint64_t export_gguf(const std::string& model, const Path& output, bool force) {
  if (!has_gguf_name(output)) fail_usage("--gguf {} must end in .gguf", output.string());
  AtomicFile file(output, force ? IfExists::kKeepUnlessOurs : IfExists::kRefuse);
  const auto source = open_source(
      resolve_model(model, ModelParts::kAll, [](const ModelSource& early) { load_language_config(early); }));
  load_language_config(*source);
  gguf::refuse_replacing_source(*source, output);
  fetch_licence(model);
  const uint64_t bytes = gguf::export_model(*source, public_name(model), licence_of(*source), file.file());
  file.commit();
  return bytes;
}

}  // namespace zubda::api
