#include "base/error.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"

namespace zubda::cli {
namespace {

class UnpackCommand final : public Command {
 public:
  Help help() const override {
    return {"unpack", "Restore the original files of a packed model or an archive",
            "zubda unpack smol-packed -o smol"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PACKED", "", packed_, "What `zubda pack` wrote");
    output_.declare(arguments);
    arguments.flag("--accept-changes", accept_changes_,
                   "Take configs and other side files as they now are, even if edited or missing");
    declare_json(arguments, json_);
  }

  void run() override {
    const api::UnpackResult result = api::unpack_with_notes(packed_, output_.options(), accept_changes_);
    if (json_) return print_json(api::unpack_json(result));
    const size_t changed = result.changed_files.size();
    write_output(fmt::format("{}: {} restored, with the original SHA-256{}\n", printable(output_.folder),
                             counted(result.restored_files, "file"),
                             changed == 0 ? "" : fmt::format(", and {} changed since packing", changed)));
  }

 private:
  std::string packed_;
  OutputArguments output_;
  bool accept_changes_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_unpack_command() { return std::make_unique<UnpackCommand>(); }

}  // namespace zubda::cli
