#include "api/model_setup.h"

#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"
#include "store/weight_files.h"

namespace zubda::api {
namespace {

uint64_t tokenizer_bytes(const OpenedModel& opened) {
  return 4 * opened.source->size_of("tokenizer.json").value_or(0);
}

/// The program and its libraries, a tokenizer, a sampler and a text of a megabyte or so. It is a formula and
/// not a measurement, so that `plan` and the other commands agree to the byte.
uint64_t usual_command_bytes(const OpenedModel& opened, const EngineOptions& engine) {
  constexpr uint64_t kMpiBytes = 16'000'000;
  constexpr uint64_t kProgramBytes = 21'000'000;
  constexpr uint64_t kBytesPerTensor = 1024;
  uint64_t tensors = 0;
  for (const OriginalFile& file : opened.tensors.files()) tensors += file.tensors.size();
  return kProgramBytes + (engine.process_group != nullptr ? kMpiBytes : 0) + tokenizer_bytes(opened) +
         tensors * kBytesPerTensor;
}

void note_streaming(const Engine& engine, const ModelTensors& tensors) {
  const MemoryPlan& plan = engine.plan();
  const uint64_t bytes = engine.weights().bytes;
  if (const std::optional<DeviceUse> use = engine.device_use(); use && use->streams) {
    return note(
        fmt::format("{} of the weights' {} fit in {} of VRAM; the rest is copied from {} as it is needed. "
                    "{}",
                    format_bytes(use->weights), format_bytes(bytes), format_bytes(plan.device->budget_bytes),
                    use->reads_disk ? "RAM and disk" : "RAM",
                    plan.device->buffer_bytes > plan.device->budget_bytes / 3
                        ? "A lower --batch would leave room for more"
                        : "`zubda plan` shows the choices"));
  }
  if (!plan.streams || bytes <= plan.room_bytes) return;
  const PackedFile* packed = tensors.source().packed();
  const bool would_pack =
      engine.weights().form == "exact" && (packed == nullptr || packed->index().form == PackedForm::kArchive);
  note(fmt::format(
      "{} of the weights' {} fit in the budget of {}; the rest is read from disk as it is needed. {}",
      format_bytes(plan.room_bytes), format_bytes(bytes), format_bytes(plan.budget_bytes),
      would_pack ? fmt::format("After `zubda pack`, {:.0f}% less would be read",
                               100 * (1 - engine.weights().bits_per_weight() / 16))
                 : "`zubda plan` shows the choices"));
}

void note_plan(const Engine& engine, const ModelTensors& tensors, const EngineOptions& options) {
  const MemoryPlan& plan = engine.plan();
  const std::string budget =
      plan.device ? format_bytes(plan.device->budget_bytes) + " of VRAM" : format_bytes(plan.budget_bytes);
  if (const size_t asked = context_for(engine.decoder().config(), options); plan.context < asked) {
    note(fmt::format("To fit in {}, the context is {} tokens instead of {}{}", budget,
                     with_commas(plan.context), with_commas(asked),
                     options.kv == KvType::kQ8 ? "" : "; --kv q8 would allow more"));
  }
  if (plan.batch < std::min(options.batch, plan.context * plan.sequences))
    note(fmt::format("To fit in {}, the batch is {}", budget, counted(plan.batch, "token")));
  note_streaming(engine, tensors);
}

}  // namespace

const Path& ModelSetup::locate(ModelKind kind) {
  if (located) return *located;
  device.open(engine);
  return located.emplace(resolve_runnable(model, kind, needs_tokenizer));
}

OpenedModel ModelSetup::open() {
  const std::shared_ptr<const ModelSource> source = open_source(locate(ModelKind::kLanguage));
  return {source, model_folder(source->path()), source->tensors(), load_language_config(*source)};
}

void ModelSetup::settle_memory(const OpenedModel& opened, uint64_t more_bytes) {
  // Code that has yet to run, and a sampler's tables.
  const uint64_t to_come = 3'000'000 + 24 * opened.config.vocabulary;
  release_freed_memory();
  const uint64_t needed = resident_bytes() + to_come;
  engine.spare_bytes = std::max(usual_command_bytes(opened, engine), needed) - needed;
  engine.other_bytes = needed + engine.spare_bytes + more_bytes;
  if (engine.ram) engine.ram = memory_budget(engine.ram);
}

void ModelSetup::count_tokenizer(const OpenedModel& opened) {
  const uint64_t spared = std::min(engine.spare_bytes, tokenizer_bytes(opened));
  engine.spare_bytes -= spared;
  engine.other_bytes = engine.other_bytes.value_or(0) + tokenizer_bytes(opened) - spared;
}

void ModelSetup::check_room_for_input(const OpenedModel& opened, uint64_t bytes) {
  const uint64_t needed = usual_command_bytes(opened, engine) + bytes;
  if (needed <= (engine.ram ? *engine.ram : memory_budget({}))) return;
  settle_memory(opened, bytes / 4);  // A text's tokens stay.
  Planner::make(ModelInstance(opened.tensors, opened.config, engine), engine)->refuse_below(needed);
}

std::pair<uint64_t, uint64_t> ModelSetup::engine_bytes(const OpenedModel& opened) const {
  const ModelInstance instance(opened.tensors, opened.config, engine);
  EngineOptions least = engine;
  if (least.sequences_may_shrink) least.sequences = 1;
  return {Planner::make(instance, least)->minimum_bytes() - *engine.other_bytes,
          Planner::make(instance, engine)->ample_bytes() - *engine.other_bytes};
}

void ModelSetup::note_choices(const Engine& loaded, const OpenedModel& opened) const {
  note_plan(loaded, opened.tensors, engine);
  if (exact_requested && !loaded.weights().form.starts_with("exact")) {
    note(fmt::format("--weights exact packs only BF16; this model's weights stay {}", loaded.weights().form));
  }
}

}  // namespace zubda::api
