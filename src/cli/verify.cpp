#include "store/packed/verify.h"

#include "base/error.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"

namespace zubda::cli {
namespace {

std::string describe_problem(const Problem& problem) {
  const std::string tensor = problem.tensor ? fmt::format("tensor '{}' of ", printable(*problem.tensor)) : "";
  return fmt::format("{}{} {}", tensor, quote(problem.file), problem.what);
}

class VerifyCommand final : public Command {
 public:
  Help help() const override {
    return {"verify", "Decode all of a packed model, and check every bit",
            "zubda verify smol-packed HuggingFaceTB/SmolLM2-360M-Instruct"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PACKED", "", packed_, "What `zubda pack` wrote");
    arguments.text("ORIGINAL", "", "Also compare with this model", original_);
    declare_stream_threads(arguments, threads_);
    declare_json(arguments, json_);
  }

  void run() override {
    const OriginalFiles source = api::open_packed(packed_);
    if (original_) api::refuse_quantized(source, packed_);
    const std::optional<OriginalFiles> original =
        original_ ? std::optional(api::open_files(*original_)) : std::nullopt;
    const std::vector<Problem> problems = verify(source, original ? &*original : nullptr, threads_);
    size_t tensors = 0;
    for (const OriginalFile& file : source.files()) tensors += file.tensors.size();

    if (json_) {
      Json::Array listed;
      for (const Problem& problem : problems) {
        listed.emplace_back(Json::Object{
            {"file", problem.file}, {"tensor", or_null(problem.tensor)}, {"problem", problem.what}});
      }
      print_json(Json::Object{{"ok", problems.empty()},
                              {"files", source.files().size()},
                              {"tensors", tensors},
                              {"problems", listed}});
    } else if (problems.empty()) {
      write_output(fmt::format("{}: intact. {} in {} match the recorded hashes{}\n", printable(packed_),
                               counted(tensors, "tensor"), counted(source.files().size(), "file"),
                               original ? " and the original" : ""));
    } else {
      for (const Problem& problem : problems) write_output(describe_problem(problem) + "\n");
    }
    if (problems.empty()) return;
    fail("{}: {}{}; copy or pack it again", packed_, describe_problem(problems[0]),
         problems.size() == 1 ? "" : ", and " + counted(problems.size() - 1, "more problem"));
  }

 private:
  std::string packed_;
  std::optional<std::string> original_;
  size_t threads_ = 0;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace zubda::cli
