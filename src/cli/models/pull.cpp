#include "api/model_setup.h"
#include "base/progress.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/common_arguments.h"
#include "cli/models/facts.h"
#include "encoders/graph/config.h"
#include "store/hub/snapshot.h"
#include "store/output/file_tree.h"
#include "store/packed/chunk_stream.h"
#include "store/weight_files.h"

namespace zubda::cli {
namespace {

/// Whether `folder` was packed from the snapshot's files, and its side files are still those.
bool is_up_to_date(const Path& folder, const hub::PartialSnapshot& snapshot) try {
  std::map<std::string, std::string> wanted;  // SHA-256 by name.
  for (const auto& [name, blob] : snapshot.shards) wanted[name] = blob.hash;
  for (const std::string& name : list_folder(snapshot.folder)) {
    if (!wanted.contains(name) && is_regular_file(snapshot.folder / name))
      wanted[name] = hash_file(snapshot.folder / name);
  }
  const OriginalFiles packed = OriginalFiles::open_all(folder);
  std::map<std::string, std::string> held;
  for (const OriginalFile& file : packed.files()) {
    if (file.record.sha256.empty()) continue;  // The user added it.
    held[file.record.name] =
        file.record.role == FileRole::kCopied ? hash_file(file.path) : file.record.sha256;
  }
  return held == wanted;
} catch (const Interrupted&) {
  throw;
} catch (const Error&) {
  return false;  // It is absent or damaged.
}

class PullCommand final : public Command {
 public:
  Help help() const override {
    return {"pull", "Download a model from Hugging Face, or bring it up to date",
            "zubda pull HuggingFaceTB/SmolLM2-360M-Instruct\nzubda pull HuggingFaceTB/SmolLM2-1.7B-Instruct "
            "--pack"};
  }

  void declare(Arguments& arguments) override {
    arguments.required(
        "MODEL", "", model_,
        "owner/name[:TAG][@revision]. TAG chooses among GGUF files; `zubda plan` compares them");
    arguments.flag(
        "--pack", packs_,
        "Keep it packed instead: BF16 is then 30% smaller and loads at once, with the same bits out");
    arguments.count("--connections", connections_, 1, 16, "How many to download with. Default: 4");
    declare_json(arguments, json_);
  }

  void run() override {
    std::optional<hub::ModelName> name = hub::ModelName::parse(model_);
    if (!name)
      fail_usage(
          "{} is not a Hugging Face name; give owner/name, such as HuggingFaceTB/SmolLM2-360M-Instruct",
          quote(model_));
    if (packs_ && (name->revision_given || !name->tag.empty()))
      fail_usage(
          "--pack is for a repository's main safetensors; for a tag or a revision, run: zubda pack {} -o "
          "FOLDER",
          shell_word(model_));
    const Path packed = packed_model_folder(name->repository);
    std::error_code ignored;
    if (!packs_ && model_ == name->repository && exists(packed, ignored))
      note("The name stands for the packed copy in {}; pull --pack brings that up to date",
           printable(packed.string()));
    name->revision_given = true;  // So that the hub is asked for newer files.
    const Path path = packs_ ? pull_packed(*name, packed)
                             : hub::obtain_snapshot(*name, ModelParts::kAll, check, nullptr, connections_);
    const std::unique_ptr<const ModelSource> source = open_source(path);
    if (source->gguf_header() != nullptr && !packs_) hub::obtain_projector(*name, path, connections_);
    const StoredFacts facts(*source);
    if (json_)
      return print_json(Json::Object{{"name", model_},
                                     {"path", printable(path.string())},
                                     {"size_bytes", facts.bytes},
                                     {"format", facts.format}});
    write_output(fmt::format("{} is ready: {}, {}\n", model_, format_bytes(facts.bytes), facts.format));
  }

 private:
  static void check(const ModelSource& source) {
    encoders::Config::describes(source) ? void(encoders::Config::load(source))
                                        : void(DecoderConfig::load(source));
  }

  Path pull_packed(const hub::ModelName& name, const Path& folder) const {
    hub::PartialSnapshot partial;
    partial.is_preview = true;
    const Path path = hub::obtain_snapshot(name, ModelParts::kAll, check, &partial, connections_);
    if (!partial.gguf_choices.empty() || (partial.shards.empty() && !is_directory(path)))
      fail("{} has only GGUF files, which --pack is not for; leave it out", name.repository);
    if (!partial.shards.empty() && is_up_to_date(folder, partial)) return folder;
    make_folders(folder.parent_path());
    api::pack_with_notes(name.repository + "@main", false, {folder, true, 0});
    if (partial.shards.empty())
      note("The original stays in the Hugging Face cache, which other programs share");
    return folder;
  }

  std::string model_;
  bool packs_ = false;
  size_t connections_ = 4;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_pull_command() { return std::make_unique<PullCommand>(); }

}  // namespace zubda::cli
