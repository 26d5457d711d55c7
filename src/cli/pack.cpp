#include "base/error.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"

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
    const PackResult result = api::pack_with_notes(model_, archive_, output_.options());
    if (json_) return print_json(api::pack_json(result, archive_));
    write_output(fmt::format("{}: {} of weights became {}, {}, {:.2f} bits per weight\n",
                             printable(output_.folder), format_bytes(result.original_bytes),
                             format_bytes(result.packed_bytes),
                             api::describe_change(result.original_bytes, result.packed_bytes),
                             api::bits_per_weight(result.packed_bytes, result.weights)));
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
