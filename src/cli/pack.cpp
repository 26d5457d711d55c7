#include "base/error.h"
#include "base/progress.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "cli/file_arguments.h"

namespace zubda::cli {
namespace {

class PackCommand final : public Command {
 public:
  Help help() const override {
    return {"pack", "Write a model in a smaller form that keeps every bit",
            "zubda pack HuggingFaceTB/SmolLM2-360M-Instruct -o smol-packed"};
  }

  void declare(Arguments& arguments) override {
    declare_model(arguments, model_);
    output_.declare(arguments);
    arguments.flag("--archive", archive_,
                   "The smallest form, for storage and transfer; it is decoded when loaded");
    declare_json(arguments, json_);
  }

  void run() override {
    const OriginalFiles source = open_files(model_);
    refuse_quantized(source, model_);
    const PackResult result =
        pack(source, archive_ ? PackedForm::kArchive : PackedForm::kPanels, output_.options());
    const double bits = bits_per_weight(result.packed_bytes, result.weights);
    if (result.copied_bytes > result.original_bytes / 10 + (64 << 20)) {
      note(fmt::format("{} of other files were copied as they are; only safetensors files are packed",
                       format_bytes(result.copied_bytes)));
    }
    if (json_) {
      return print_json(Json::Object{{"form", archive_ ? "archive" : "panels"},
                                     {"weights", result.weights},
                                     {"original_bytes", result.original_bytes},
                                     {"packed_bytes", result.packed_bytes},
                                     {"copied_bytes", result.copied_bytes},
                                     {"bits_per_weight", bits}});
    }
    write_output(fmt::format("{}: {} of weights became {}, {}, {:.2f} bits per weight\n",
                             printable(output_.folder), format_bytes(result.original_bytes),
                             format_bytes(result.packed_bytes),
                             describe_change(result.original_bytes, result.packed_bytes), bits));
  }

 private:
  std::string model_;
  OutputArguments output_;
  bool archive_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_pack_command() { return std::make_unique<PackCommand>(); }

}  // namespace zubda::cli
