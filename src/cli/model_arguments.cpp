#include "cli/model_arguments.h"

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/terminal.h"
#include "base/units.h"
#include "models/families/families.h"
#include "store/model_source.h"
#include "store/weight_files.h"

namespace zubda::cli {

void ModelArguments::declare(Arguments& arguments, const std::string& context_help) {
  declare_model(arguments, model);
  declare_json(arguments, json);
  arguments.count("--threads", engine.threads, 1, kMaxThreads,
                  "Default: the CPUs that affinity and the cgroup allow");
  arguments.count("--context", engine.context, 1, kMaxPositions, context_help);
  arguments.count("--batch", engine.batch, 1, kMaxBatch,
                  fmt::format("Tokens per step. Default: {}", kDefaultBatch));
  arguments.choice("--weights", {"exact", "plain", "f16", "bf16", "q8", "q4"},
                   "exact (the default for BF16) is lossless in about 11 bits; plain keeps the source type; "
                   "the others round the weights as they load",
                   [this](size_t index) {
                     exact_requested = index == 0;
                     engine.weights = static_cast<WeightForm>(index);
                   });
  arguments.choice("--load", {"map", "copy"},
                   "How a packed model gets into memory. map (the default) starts at once; copy may decode a "
                   "little faster",
                   [this](size_t index) { engine.map = index == 0; });
  arguments.choice("--kv", {"f16", "f32"}, "The KV cache's type. Default: f16",
                   [this](size_t index) { engine.kv = index == 0 ? KvType::kF16 : KvType::kF32; });
  std::vector<std::string> sets = {"auto"};
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) sets.emplace_back(set.name);
  arguments.choice(
      "--isa", sets, "The instruction set. Default: the fastest that this CPU has",
      [this, sets](size_t index) { engine.isa = cpu::choose_instruction_set(sets[index]).name; });
}

OpenedModel ModelArguments::open() const {
  const Path path = resolve_model(model, ModelParts::kAll);
  ModelTensors tensors = ModelTensors::open(path);
  const Path folder = model_folder(path);
  return {folder, std::move(tensors), DecoderConfig::load(folder)};
}

std::unique_ptr<Engine> ModelArguments::load(const OpenedModel& opened) const {
  auto loaded = std::make_unique<Engine>(opened.tensors, opened.config, engine);
  for (const Rope& rope : opened.config.ropes) {
    if (engine.context != 0 || rope.short_context() == 0 || loaded->context() <= rope.short_context())
      continue;
    note(fmt::format("Using LongRoPE's long factors, for a context of {}; --context {} uses the short ones",
                     loaded->context(), rope.short_context()));
  }
  if (exact_requested && loaded->weights().form != "exact") {
    note(
        fmt::format("--weights exact packs only BF16; this model's weights stay {}", loaded->weights().form));
  }
  return loaded;
}

std::string describe(const Engine& engine) {
  const WeightSummary& weights = engine.weights();
  return fmt::format("{} weights{}, {:.2f} bits each, {} | peak memory {} | {}, {}", weights.form,
                     weights.lossy ? " (lossy)" : "", weights.bits_per_weight(), format_bytes(weights.bytes),
                     format_bytes(peak_resident_bytes()), engine.instruction_set(),
                     counted(engine.threads(), "thread"));
}

Json with_engine_facts(Json::Object report, const Engine& engine) {
  const WeightSummary& weights = engine.weights();
  report.insert(report.end(), {{"weight_form", weights.form},
                               {"lossy", weights.lossy},
                               {"weight_bytes", weights.bytes},
                               {"bits_per_weight", weights.bits_per_weight()},
                               {"peak_rss_bytes", peak_resident_bytes()},
                               {"isa", engine.instruction_set()},
                               {"threads", engine.threads()}});
  return report;
}

}  // namespace zubda::cli
