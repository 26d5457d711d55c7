#include "encoders/exporting/export.h"

#include <algorithm>

#include "api/quantizing.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/units.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/encoders/encoder_job.h"
#include "encoders/onnx/file.h"
#include "quantize/report.h"

namespace zubda::cli {
namespace {

class ExportCommand final : public Command {
 public:
  Help help() const override {
    return {"export",
            "Write a language model as GGUF, or a classifier or a text encoder as ONNX or TensorFlow Lite",
            "zubda export resnet-int8 --onnx resnet.onnx"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, job_.model);
    arguments.text("--gguf", "FILE", "The file to write for a language model, with its weights as they are",
                   gguf_);
    arguments.text("--onnx", "FILE", "The file to write for a classifier or a text encoder", onnx_);
    arguments.text("--tflite", "FILE", "The file to write for a model of pictures", tflite_);
    arguments.choice(
        "--target", target_, encoders::kOnnxTargetNames,
        "For a quantized model in ONNX. avx2 (the default) is right in ONNX Runtime on any CPU; vnni always "
        "has signed weights; tensorrt is symmetric");
    declare_description(arguments, job_.description);
    arguments.flag("--force", force_, "Replace a file that exists");
    declare_json(arguments, job_.json);
  }

  void run() override {
    if (given.count("--gguf") + given.count("--onnx") + given.count("--tflite") != 1)
      fail_usage("give one of --gguf FILE, --onnx FILE and --tflite FILE");
    if (onnx_) return write_encoder("onnx", *onnx_);
    refuse_flags(*this, {"--target"}, tflite_ ? "--tflite" : "--gguf");
    if (tflite_) return write_encoder("tflite", *tflite_);
    if (!job_.description.empty()) api::refuse_description(job_.model);
    const uint64_t bytes = api::export_gguf(job_.model, *gguf_, force_);
    job_.json ? print_json(Json::Object{{"file_bytes", bytes}})
              : write_output(fmt::format("{}: {}\n", printable(*gguf_), format_bytes(bytes)));
  }

 private:
  /// What `quantize` measured of this export, if it did.
  JsonField verdict_for(const std::string& format) {
    const JsonField report = job_.source().json(kQuantizationReportName);
    return report["exports"][target_ == encoders::ExportTarget::kTensorRt ? "tensorrt" : format];
  }

  void write_encoder(const std::string& format, const std::string& path) {
    const encoders::Model model = job_.open();
    EncoderJob::check_output(
        "--" + format, path, model,
        {encoders::onnx::find_file(job_.source().path()).value_or(job_.source().path())});
    if (Path(path).has_extension() && lower_case(Path(path).extension().string()) != "." + format)
      fail_usage("--{0} {1} must end in .{0}", format, path);
    const bool calibrated = std::ranges::any_of(
        model.graph.nodes, [](const encoders::Node& node) { return node.grid.has_value(); });
    if (tflite_ && !model.graph.takes_images())
      fail("{} takes text, and only models of pictures are written as TensorFlow Lite; use --onnx",
           job_.model);
    if (tflite_ && model.quantized() && !calibrated)
      fail(
          "{} has no ranges for its activations, which TensorFlow Lite needs; quantize the original with "
          "--method static",
          job_.model);
    model.config.require_whole("export");
    if (model.graph.logits && model.lost_token_types())
      fail(
          "{} was quantized without its token types, so pairs would get wrong scores; quantize the original "
          "again",
          job_.model);
    AtomicFile file(path, force_ ? IfExists::kKeepUnlessOurs : IfExists::kRefuse);
    const uint64_t bytes = tflite_ ? export_tflite(model.config, model.graph, file)
                                   : export_onnx(model.config, model.graph, target_, file);
    file.commit();
    if (model.quantized() && !calibrated &&
        (model.graph.takes_images() || target_ == encoders::ExportTarget::kTensorRt))
      note(
          "A dynamic model has no ranges for its activations, so only its weights are int8 in this file. For "
          "speed, quantize with --method static");
    if (!model.config.prompt.empty())
      note("The file takes tokens, so put the model's prompt {} before each text",
           quote(model.config.prompt));
    if (model.config.lower_case)
      note("The file takes tokens, so follow the model's do_lower_case when you make them");
    const std::string_view form = model.quantized() ? "int8" : "f32";
    const std::string_view target =
        tflite_ ? std::string_view(format) : encoders::kOnnxTargetNames.of(target_);
    const JsonField verdict = verdict_for(format);
    if (job_.json)
      return print_json(Json::Object{{"file_bytes", bytes},
                                     {"weight_form", form},
                                     {"target", target},
                                     {"quantized_activations", calibrated},
                                     {"verdict", verdict.present() ? verdict.json() : Json()}});
    std::string measured;
    for (const std::string_view key :
         {std::string_view("accuracy"), encoders::kAgreementKeys[static_cast<size_t>(model.judged())]}) {
      if (verdict[key].present())
        measured += fmt::format(", {} {:.2f}%", key == "accuracy" ? key : agreement_word(model.judged()),
                                100 * verdict[key].number());
    }
    write_output(fmt::format("{}: {}, {}{}{}\n", printable(path), format_bytes(bytes), form,
                             model.quantized() && onnx_ ? fmt::format(" for {}", target) : "", measured));
  }

  EncoderJob job_;
  std::optional<std::string> gguf_;
  std::optional<std::string> onnx_;
  std::optional<std::string> tflite_;
  encoders::ExportTarget target_ = encoders::ExportTarget::kAvx2;
  bool force_ = false;
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace zubda::cli
