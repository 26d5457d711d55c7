#include "engine/planning/guessing_plan.h"

#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"
#include "engine/planning/speed_probe.h"

namespace zubda {
namespace {

/// A copy is only worth making if it stays for an exchange of about this many tokens.
constexpr size_t kDraftedContext = 640;
/// Less reading for each token is not worth the time to measure.
constexpr double kLeastReadBytes = 32e6;
/// So much faster must drafting be forecast.
constexpr double kLeastGain = 1.3;

/// A predictor only saves time, so it is left out if it cannot be read, or would push other things out of
/// memory.
bool takes_predictor(Runtime& runtime, const ModelTensors& tensors, const DecoderConfig& config,
                     EngineOptions options) {
  if (!options.guessing.predictor || !config.predictor || options.device || options.process_group != nullptr)
    return false;
  const auto plan = [&]() -> std::optional<MemoryPlan> {
    const ModelInstance model(runtime, tensors, config, options);
    if (options.guessing.predictor && !model.decoder.weights().predictor) return std::nullopt;
    return Planner::make(model, options)->plan();
  };
  std::optional<MemoryPlan> with;
  std::string fault;
  try {
    with = plan();
    if (!with) return false;
  } catch (const Error& error) {
    fault = error.what();
  }
  options.guessing.predictor = false;
  const MemoryPlan without = plan().value();
  if (!with) note("The model's prediction layer is not used: {}", printable(fault));
  return with && with->streams == without.streams && with->usual_context == without.usual_context;
}

bool holds_draft(const ModelInstance& model, const Planner& planner, const MemoryPlan& plan,
                 size_t least_context) {
  const MemoryEstimator& sizes = planner.estimator();
  const size_t beams = model.decoder.can_branch() ? 4 : 3;
  return plan.streams && plan.batch >= kDraftedTokens &&
         sizes.drafting(plan.batch, plan.usual_context) +
                 sizes.kv(std::min(plan.context, std::max(kDraftedContext, least_context)), 1, 1) +
                 beams * sizes.beam() <=
             plan.room_bytes;
}

/// What a draft needs that this run lacks, apart from memory. Null if nothing.
const char* lacking_for_draft(const ModelTensors& tensors, const DecoderConfig& config,
                              const EngineOptions& options) {
  if (options.device) return "the CPU as its device";
  if (options.process_group != nullptr) return "a single process";
  return config.quantization || tensors.quantized() ? "16-bit or GGUF weights" : nullptr;
}

/// With the finest copy that fits, if drafting is what is asked for.
std::optional<EngineOptions> with_draft(Runtime& runtime, const ModelTensors& tensors,
                                        const DecoderConfig& config, EngineOptions options) {
  const bool is_forced = options.self_draft == SelfDraft::kIfItFits;
  // Many guesses would need nearly all experts.
  if (options.self_draft == SelfDraft::kNever || (config.routing.experts != 0 && !is_forced) ||
      lacking_for_draft(tensors, config, options) != nullptr)
    return std::nullopt;
  options.guessing.predictor = false;
  std::optional<Forecast> pinning;
  if (!is_forced) {
    const ModelInstance model(runtime, tensors, config, options);
    const MemoryPlan plan = Planner::make(model, options)->plan();
    if (pinning.emplace(model, plan, std::min(kUsualPosition, plan.context)).dense_read_bytes <
        kLeastReadBytes)
      return std::nullopt;
  }
  options.guessing.rewind_rows = kMostRewoundGuesses + 1;
  for (const WeightForm form : {WeightForm::kQ5, WeightForm::kQ4, WeightForm::kQ3}) {
    options.draft_form = form;
    ModelInstance model(runtime, tensors, config, options);
    const std::unique_ptr<Planner> planner = Planner::make(model, options);
    if (planner->minimum_bytes() > runtime.ram.capacity()) break;
    const MemoryPlan plan = planner->plan();
    if (!holds_draft(model, *planner, plan, options.least_context)) continue;
    if (!pinning) return options;
    const Speeds speeds = measure_speeds(model, plan, kBriefProbe);
    const bool pays =
        forecast_drafting(model, plan, options, speeds) >= kLeastGain * pinning->tokens_per_s(speeds);
    // Making it again at every start would cost more than a usual answer gains.
    const std::string obstacle = pays ? model.draft->why_not_kept() : "";
    if (!obstacle.empty())
      note(
          "The model would be faster with a copy of itself as a draft, but that cannot be kept: {}. "
          "--speculate self makes it for one run",
          printable(obstacle));
    return pays && obstacle.empty() ? std::optional(options) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

EngineOptions settle_guessing(Runtime& runtime, const ModelTensors& tensors, const DecoderConfig& config,
                              EngineOptions options) {
  const std::optional<EngineOptions> drafting = with_draft(runtime, tensors, config, options);
  release_freed_memory();
  if (drafting) return *drafting;
  if (options.self_draft == SelfDraft::kIfItFits) {
    if (const char* lacking = lacking_for_draft(tensors, config, options))
      fail("--speculate self needs {}; give --speculate on", lacking);
    fail(
        "--speculate self needs room for a copy at 3 bits and a batch of {}, and {} is too little; raise "
        "--ram, or give --speculate on",
        kDraftedTokens, format_bytes(runtime.ram.capacity()));
  }
  options.guessing.predictor = takes_predictor(runtime, tensors, config, options);
  return options;
}

}  // namespace zubda
