#include "encoders/onnx/export.h"

#include <algorithm>

#include "api/quantizing.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/units.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/encoders/encoder_job.h"

namespace zubda::cli {
namespace {

class ExportCommand final : public Command {
 public:
  Help help() const override {
    return {"export", "Write a language model as GGUF, or a classifier or a text encoder as ONNX",
            "zubda export resnet-int8 --onnx resnet.onnx --target avx2"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, job_.model);
    arguments.text("--gguf", "FILE", "The file to write for a language model, with its weights as they are",
                   gguf_);
    arguments.text("--onnx", "FILE", "The file to write for a classifier or a text encoder", onnx_);
    arguments.choice("--target", target_, encoders::kOnnxTargetNames,
                     "For a quantized model. avx2 (the default) is safe in ONNX Runtime on any CPU; vnni is "
                     "faster there, but saturates on x86 without VNNI; tensorrt is symmetric");
    arguments.flag("--force", force_, "Replace a file that exists");
    declare_json(arguments, job_.json);
  }

  void run() override {
    if (gguf_.has_value() == onnx_.has_value()) fail_usage("give either --gguf FILE or --onnx FILE");
    if (onnx_) return write_onnx(*onnx_);
    refuse_flags(*this, {"--target"}, "--gguf");
    const uint64_t bytes = api::export_gguf(job_.model, *gguf_, force_);
    job_.json ? print_json(Json::Object{{"file_bytes", bytes}})
              : write_output(fmt::format("{}: {}\n", printable(*gguf_), format_bytes(bytes)));
  }

 private:
  void write_onnx(const std::string& path) {
    const encoders::Model model = job_.open();
    EncoderJob::check_output("--onnx", path, model, {});
    if (Path(path).has_extension() && lower_case(Path(path).extension().string()) != ".onnx")
      fail_usage("--onnx {} must end in .onnx", path);
    model.config.require_whole("export");
    if (model.graph.logits && model.lost_token_types())
      fail(
          "{} was quantized without its token types, so pairs would get wrong scores; quantize the original "
          "again",
          job_.model);
    AtomicFile file(path, force_ ? IfExists::kKeepUnlessOurs : IfExists::kRefuse);
    const uint64_t bytes = export_onnx(model.config, model.graph, target_, file);
    file.commit();
    const bool calibrated = std::ranges::any_of(
        model.graph.nodes, [](const encoders::Node& node) { return node.grid.has_value(); });
    if (model.quantized() && !calibrated)
      note(
          "A dynamic model has no ranges for its activations, so only its weights are int8 in this file. For "
          "speed, quantize with --method static");
    if (!model.config.prompt.empty())
      note("The file takes tokens, so put the model's prompt {} before each text",
           quote(model.config.prompt));
    if (model.config.lower_case)
      note("The file takes tokens, so follow the model's do_lower_case when you make them");
    const std::string_view form = model.quantized() ? "int8" : "f32";
    const std::string_view target = encoders::kOnnxTargetNames.of(target_);
    if (job_.json)
      return print_json(Json::Object{{"file_bytes", bytes},
                                     {"weight_form", form},
                                     {"target", target},
                                     {"quantized_activations", calibrated}});
    write_output(fmt::format("{}: {}, {}{}\n", printable(path), format_bytes(bytes), form,
                             model.quantized() ? fmt::format(" for {}", target) : ""));
  }

  EncoderJob job_;
  std::optional<std::string> gguf_;
  std::optional<std::string> onnx_;
  encoders::OnnxTarget target_ = encoders::OnnxTarget::kAvx2;
  bool force_ = false;
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace zubda::cli
