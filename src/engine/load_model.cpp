#include "engine/load_model.h"

#include "base/progress.h"
#include "base/units.h"
#include "engine/planning/guessing_plan.h"

namespace zubda {
namespace {

void note_streaming(const Engine& engine, const ModelTensors& tensors) {
  const MemoryPlan& plan = engine.plan();
  const uint64_t bytes = engine.weights().bytes;
  if (const std::optional<DeviceUse> use = engine.device_use(); use && use->streams) {
    return note(
        "{} of the weights' {} fit in {} of VRAM; the rest {} {}. "
        "{}",
        format_bytes(use->weights), format_bytes(bytes), format_bytes(plan.device->budget_bytes),
        use->shares_with_cpu ? "is multiplied by the CPU, or for a prompt copied, from"
                             : "is copied for each use from",
        use->reads_disk ? "RAM and disk" : "RAM",
        plan.device->buffer_bytes > plan.device->budget_bytes / 3
            ? "A lower --batch would leave room for more"
            : "`zubda plan` shows the choices");
  }
  if (const DraftCopy* draft = engine.draft()) {
    return note(
        "The weights take {}, and the budget is {}. A {} copy of them guesses tokens, and each pass over "
        "the weights checks many; --speculate off keeps the weights themselves in memory instead",
        format_bytes(bytes), format_bytes(plan.budget_bytes), format_bytes(draft->weight_bytes()));
  }
  if (!plan.streams || bytes <= plan.room_bytes) return;
  const PackedFile* packed = tensors.source().packed();
  const bool would_pack =
      engine.weights().form == "exact" && (packed == nullptr || packed->index().form == PackedForm::kArchive);
  note("{} of the weights' {} fit in the budget of {}; the rest is read from disk as it is needed. {}",
       format_bytes(engine.resident_weight_bytes()), format_bytes(bytes), format_bytes(plan.budget_bytes),
       would_pack ? fmt::format("After `zubda pack`, {:.0f}% less would be read",
                                100 * (1 - engine.weights().bits_per_weight() / 16))
                  : "`zubda plan` shows the choices");
}

void note_plan(const Engine& engine, const EngineOptions& options) {
  const MemoryPlan& plan = engine.plan();
  const std::string budget =
      plan.device ? format_bytes(plan.device->budget_bytes) + " of VRAM" : format_bytes(plan.budget_bytes);
  if (const size_t asked = context_for(engine.decoder().config(), options); plan.context < asked) {
    note("To fit in {}, the context is {} tokens instead of {}{}", budget, with_commas(plan.context),
         with_commas(asked), is_scaled(options.kv) ? "" : "; --kv q8 would allow more");
  }
  if (plan.batch < std::min(options.batch, plan.usual_context * plan.sequences))
    note("To fit in {}, the batch is {}", budget, counted(plan.batch, "token"));
}

}  // namespace

std::unique_ptr<Engine> load_model(Runtime& runtime, const ModelSource& source,
                                   const EngineOptions& options) {
  const auto make = [&](const ModelSource& own) {
    const DecoderConfig config = DecoderConfig::load(own);
    return std::make_unique<Engine>(runtime, own.tensors(), config,
                                    settle_guessing(runtime, own.tensors(), config, options));
  };
  ProcessGroup* ranks = options.process_group;
  std::unique_ptr<Engine> engine =
      ranks != nullptr ? ranks->load(runtime, source, options, make) : make(source);
  if (ranks == nullptr || ranks->leads()) note_plan(*engine, options);
  note_streaming(*engine, source.tensors());
  return engine;
}

std::pair<uint64_t, uint64_t> bytes_to_load(Runtime& runtime, const ModelSource& source,
                                            const EngineOptions& options) {
  EngineOptions least = options;
  least.guessing.predictor = false;
  const ModelInstance instance(runtime, source.tensors(), DecoderConfig::load(source), least);
  if (least.sequences_may_shrink) least.sequences = 1;
  return {Planner::make(instance, least)->minimum_bytes() - runtime.ram.taken(),
          Planner::make(instance, options)->ample_bytes() - runtime.ram.taken()};
}

}  // namespace zubda
