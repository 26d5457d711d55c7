#include "cli/encoders/encoder_job.h"

#include <algorithm>

#include "base/error.h"
#include "base/progress.h"
#include "base/resources.h"
#include "base/units.h"
#include "cli/model_arguments.h"
#include "store/weight_files.h"

namespace zubda::cli {

void declare_description(Arguments& arguments, encoders::Description& description) {
  arguments.text("--arch", "NAME",
                 "For bare weights: timm's or torchvision's name, such as mobilenet_v3_large",
                 description.arch);
  arguments.text("--labels", "FILE", "The classes' names, one on each line or as JSON; or imagenet",
                 description.labels);
  arguments.choice("--preprocess", {"imagenet"},
                   "Resize pictures to 256, bilinear, crop 224, and use ImageNet's mean and std",
                   [&description](size_t /*index*/) { description.preprocess = "imagenet"; });
  arguments.text("--resize", "SIDE|HxW",
                 "Scale a picture's shorter side to this, or the picture to this size", description.resize);
  arguments.text("--crop", "SIDE|HxW", "Then cut out its centre", description.crop);
  arguments.text("--mean", "R,G,B", "Subtracted from colours that run from 0 to 1", description.mean);
  arguments.text("--std", "R,G,B", "What they are then divided by", description.std);
  arguments.choice(
      "--interpolation", {"bilinear", "bicubic"}, "How pictures are scaled",
      [&description](size_t index) { description.interpolation = index == 0 ? "bilinear" : "bicubic"; });
}

EncoderJob EncoderJob::of(const Command& command, ModelArguments& arguments) {
  refuse_flags(command,
               {"--context", "--kv", "--load", "--vram", "--strict", "--offload", "--trace", "--balance",
                "--min-micro-batches", "--micro-batches", "--chunks", "--save-logits", "--save-routing",
                "--new-tokens", "--depth"},
               kEncoders);
  const EngineOptions& engine = arguments.engine;
  arguments.source();
  if (engine.device) fail_usage("--device is not for {}, which run on the CPU; leave it out", kEncoders);
  if (engine.batch > encoders::kMaxBatchItems)
    fail_usage("--batch counts items for {}, and must be at most {}", kEncoders, encoders::kMaxBatchItems);
  return {arguments, arguments.json};
}

void EncoderJob::declare(Arguments& arguments) {
  declare_json(arguments, json);
  arguments.count("--threads", limits.threads, 1, kMaxThreads, "Default: the usable CPUs");
  arguments.count("--batch", engine.batch, 1, encoders::kMaxBatchItems,
                  "Inputs in each step. Default: 4 pictures or 16 texts");
  arguments.size("--ram", limits.ram,
                 "The most memory for the whole process. Default: nearly all that is available");
  static const Names<WeightForm> kForms = {
      {WeightForm::kPlain, "plain"}, {WeightForm::kQ8, "q8"}, {WeightForm::kQ4, "q4"}};
  arguments.choice("--weights", engine.weights, kForms, "q8 and q4 round the weights as they load");
  declare_isa(arguments, engine.isa);
}

encoders::DataOptions EncoderJob::data_options(bool labelled) {
  encoders::DataOptions data = {labelled};
  // Reading takes many times a file's size. Where next to nothing is left, the session says what is needed.
  const uint64_t budget = runtime().ram.capacity();
  data.most_bytes =
      std::clamp<uint64_t>((budget - std::min(budget, resident_bytes())) / 24, 1 << 16, data.most_bytes);
  return data;
}

std::unique_ptr<encoders::Session> EncoderJob::load_session(std::vector<const encoders::Model*> models,
                                                            Metering& metering, uint64_t more_bytes) {
  const Meter::Region region = region_of(metering.meter(), "load");
  const auto parameters = static_cast<double>(models[0]->graph.parameters());
  auto session = std::make_unique<encoders::Session>(runtime(), std::move(models),
                                                     api::settle_session(*this, more_bytes));
  metering.set_model({parameters, session->bits_per_weight()});
  return session;
}

void EncoderJob::finish_results(Metering& metering, const encoders::Session& session,
                                const Failures& failures, size_t count) const {
  metering.count(count - failures.count(), 0, 0);
  if (json) {
    Json::Object report = {{"failed_items", failures.count()}};
    session.describe(report);
    write_output("]," + metering.with_report(std::move(report)).dump().substr(1) + "\n");
  } else {
    metering.note_report();
  }
  failures.fail_if_any(count);
}

void EncoderJob::check_output(std::string_view flag, const Path& output, const encoders::Model& opened,
                              std::vector<Path> inputs) {
  for (const std::string& name : list_folder(opened.config.folder)) {
    if (!name.ends_with(".npy") && !name.ends_with(".onnx") && !name.ends_with(".tflite"))
      inputs.push_back(opened.config.folder / name);
  }
  refuse_overwriting(flag, output, inputs);
}

bool Failures::note_if_failed(const encoders::Session::Result& result) {
  if (result.cut && cut_++ == 0)
    first_cut_ =
        fmt::format("the model's {} tokens, the first at {}", result.tokens, printable(result.example.name));
  if (result.problem.empty()) return false;
  ++count_;
  note(printable(fmt::format("{}: {}", result.example.name, result.problem)));
  return true;
}

void Failures::fail_if_any(size_t all) const {
  if (cut_ != 0) note("Cut {} to {}", counted(cut_, "text"), first_cut_);
  if (count_ != 0)
    fail("{} of {} could not be used; each is named above", with_commas(count_), counted(all, "input"));
}

}  // namespace zubda::cli
