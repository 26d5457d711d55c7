#include "cli/model_arguments.h"

#include "base/units.h"
#include "models/families/families.h"
#include "store/weight_files.h"

namespace zubda::cli {
namespace {

void declare_device(Arguments& arguments, api::DeviceChoice& device, RuntimeOptions& limits,
                    EngineOptions& engine) {
  arguments.text("--device", "cpu|cuda[:N]|opencl[:N]", "Default: cpu. `zubda devices` lists the others",
                 [&device](const std::string& text) { device.name = gpu::DeviceName::parse(text); });
  arguments.text("--vram", "SIZE", "The most of the device's memory. Default: nearly all that is free",
                 [&limits](const std::string& size) { limits.vram = parse_bytes("--vram", size); });
  arguments.flag("--strict", engine.strict,
                 "On a GPU, give the same bits at every batch size, without tensor cores");
  arguments.choice(
      "--offload", {"copy", "unified"},
      "How weights reach a GPU. copy (the default) holds --vram; unified leaves it to the driver",
      [&engine](size_t index) { engine.unified = index == 1; });
}

}  // namespace

void ModelArguments::declare(Arguments& arguments, const std::string& context_help) {
  declare_model(arguments, model);
  declare_json(arguments, json);
  arguments.count("--threads", limits.threads, 1, kMaxThreads,
                  "Default: the CPUs that affinity and the cgroup allow");
  arguments.count("--context", engine.context, 1, kMaxPositions, context_help);
  arguments.count("--batch", engine.batch, 1, kMaxBatch,
                  fmt::format("The most tokens per step. Default: {}, a whole prompt when weights stream, or "
                              "{} on a GPU or on ranks",
                              kDefaultBatch, kDefaultDeviceBatch));
  arguments.text("--ram", "SIZE",
                 "The most memory for the whole process. Default: nearly all that is available",
                 [this](const std::string& size) { limits.ram = parse_bytes("--ram", size); });
  arguments.choice("--weights", api::kWeightNames.words(),
                   "exact (the default for BF16) is lossless in about 11 bits; plain keeps the source type; "
                   "exact12 is lossless too, and cheaper for a fast GPU to decode; the others round the "
                   "weights as they load",
                   [this](size_t index) {
                     engine.weights = api::kWeightNames.value_at(index);
                     exact_requested =
                         engine.weights == WeightForm::kLossless || engine.weights == WeightForm::kExact12;
                   });
  arguments.choice("--load", {"map", "copy"},
                   "How a packed model gets into memory. map (the default) starts at once; copy may decode a "
                   "little faster",
                   [this](size_t index) { engine.map = index == 0; });
  arguments.choice("--kv", engine.kv, api::kKvNames,
                   "The KV cache's type. Default: f16. q8 is half the size, and lossy");
  declare_isa(arguments, engine.isa);
  declare_device(arguments, device, limits, engine);
}

void ModelArguments::declare_trace(Arguments& arguments) {
  arguments.output("--trace", trace, {".json"},
                   "Write a timeline of reads and compute, which Perfetto opens");
}

void ModelArguments::declare_speculation(Arguments& arguments, bool by_default) {
  speculates = by_default;
  arguments.choice("--speculate", {"on", "off"},
                   fmt::format("Guess tokens from the context, and check several in one pass. Default: {}",
                               speculates ? "on" : "off"),
                   [this](size_t index) { speculates = index == 0; });
  arguments.text("--draft", "MODEL", "Guess with this smaller model instead. It changes no token", draft);
}

void ModelArguments::check_output(std::string_view flag, const Path& output) {
  std::vector<Path> kept = inputs;
  const Path& folder = source().home();
  for (const std::string& name : list_folder(folder)) {
    if (!name.ends_with(".npy")) kept.push_back(folder / name);
  }
  for (const OriginalFile& file : source().tensors().files()) kept.push_back(file.path);
  refuse_overwriting(flag, output, kept);
}

void ModelArguments::finish_trace() const {
  if (engine.timeline) engine.timeline->commit();
}

void ModelArguments::begin_trace() {
  if (!trace) return;
  check_output("--trace", *trace);
  engine.timeline = std::make_shared<Timeline>(*trace);
}

}  // namespace zubda::cli
