#include "cli/common_arguments.h"

#include "backend/cpu/instruction_sets.h"
#include "base/error.h"
#include "store/packed/chunk_stream.h"

namespace zubda::cli {

void declare_isa(Arguments& arguments, std::string& isa) {
  std::vector<std::string> sets = {"auto"};
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) sets.emplace_back(set.name);
  arguments.choice("--isa", sets, "The instruction set. Default: the fastest that this CPU has",
                   [&isa, sets](size_t index) { isa = cpu::choose_instruction_set(sets[index]).name; });
}

void refuse_flags(const Command& command, std::initializer_list<const char*> flags, std::string_view what) {
  for (const char* flag : flags) api::refuse_options({{flag, command.given.contains(flag)}}, what);
}

void refuse_overwriting(std::string_view flag, const Path& output, const std::vector<Path>& inputs) {
  for (const Path& input : inputs) {
    std::error_code missing;
    if (std::filesystem::equivalent(input, output, missing))
      fail_usage("{} {} would overwrite an input; choose another name", flag, output.string());
  }
}

void refuse_shared_outputs(std::initializer_list<std::pair<std::string_view, std::optional<Path>>> files) {
  std::map<Path, std::string_view> flags;
  for (const auto& [flag, file] : files) {
    if (!file) continue;
    std::error_code unreachable;  // Opening it will say why.
    const Path place =
        std::filesystem::weakly_canonical(std::filesystem::absolute(*file, unreachable), unreachable);
    if (const auto [other, is_new] = flags.emplace(place, flag); !is_new && !unreachable)
      fail_usage("{} and {} name the same file; give each its own", other->second, flag);
  }
}

void declare_stream_threads(Arguments& arguments, size_t& threads) {
  arguments.count("--threads", threads, 1, kMaxThreads,
                  fmt::format("Default: the usable CPUs. At most {} are used", kMaxStreamThreads));
}

void OutputArguments::declare(Arguments& arguments) {
  arguments.required("-o,--output", "DIR", folder, "The folder to write");
  arguments.flag("--force", force, "Replace the model that Zubda wrote in a folder that exists");
  declare_stream_threads(arguments, threads);
}

}  // namespace zubda::cli
