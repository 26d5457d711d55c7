#include "store/output/swap_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_field.h"
#include "store/output/file_tree.h"
#include "store/packed/chunk_stream.h"
#include "store/support_files.h"
#include "store/weight_files.h"

namespace zubda {
namespace {

bool is_plain_file(const Path& folder, const std::string& name) {
  std::error_code ignored;
  return obstacle_above(folder, name).empty() && is_regular_file(symlink_status(folder / name, ignored));
}

bool has_same_bytes(const Path& one, const Path& other) {
  std::error_code missing;
  return file_size(one) == file_size(other, missing) && hash_file(one) == hash_file(other);
}

/// False also if it throws, as it does for a file that is missing or is not what its name says.
bool holds(FunctionRef<bool()> test) try { return test(); } catch (const Interrupted&) {
  throw;
} catch (const Error&) {
  return false;
}

/// Adds what a packed or quantized model says of itself, which needs no marks. False if the folder has such
/// weights, and they do not say which files came with them.
bool add_listed_files(const Path& folder, std::map<std::string, bool>& own) {
  const std::string packed(kPackedFileName);
  const std::string integers(kIntegerFileName);
  const std::string report(kQuantizationReportName);
  const bool marked = own.contains(packed) || own.contains(integers);
  bool complete = true;
  if (is_plain_file(folder, packed)) {
    complete = false;
    own[packed] |= holds([&] {
      const PackedIndex index = PackedIndex::read(SafetensorsFile::open(folder / packed));
      for (const FileRecord& file : index.files) {
        if (file.role != FileRole::kCopied || !is_plain_file(folder, file.name) || own[file.name]) continue;
        const Path path = folder / file.name;
        own[file.name] =
            file_size(path) == file.bytes && holds([&] { return hash_file(path) == file.sha256; });
      }
      complete = index.form != PackedForm::kQuantized;
      return true;
    });
  }
  if (is_plain_file(folder, integers)) {
    complete = false;
    own[integers] |=
        holds([&] { return SafetensorsFile::open(folder / integers).metadata().contains("zubda_graph"); });
  }
  if (complete || marked) return true;
  if (is_plain_file(folder, report)) {
    own[report] = holds([&] {
      const Json json = Json::load(folder / report);
      return JsonField(json, report)["settings"]["zubda_version"].present();
    });
  }
  return false;
}

std::map<std::string, bool> marked_files(const Path& folder) {
  std::map<std::string, bool> own;
  for (const std::string& name : files_below(folder, false)) {
    if (const OutputMark mark = output_mark(folder / name, std::string(kModelMarkPrefix) + name);
        mark != OutputMark::kNone)
      own[name] = mark == OutputMark::kIntact;
  }
  return own;
}

/// The weights that loading the folder would read, if they have the usual names or the new model's.
std::vector<std::string> restored_weights(const Path& folder, const NewModel& model) {
  std::vector<std::string> names;
  holds([&] {
    const WeightFiles weights = choose_weight_files(list_folder(folder), folder.string());
    if (weights.empty()) return false;
    const std::string& first = weights.index.empty() ? weights.files[0] : weights.index;
    if (!first.starts_with("model.safetensors") && !model.files.contains(first)) return false;
    names = weights.index.empty() ? std::vector<std::string>() : ShardIndex::load(folder / first).shards;
    names.push_back(first);
    return true;
  });
  return names;
}

/// What would be overwritten by the new model, or loaded with it, once `leaving` has left.
std::set<std::string> in_the_way(const Path& folder, const NewModel& model,
                                 const std::map<std::string, bool>& leaving) {
  std::vector<std::string> wanted;
  std::vector<std::string> afterwards;
  for (const auto& [name, content] : model.files) {
    const std::string obstacle = obstacle_above(folder, name);
    wanted.push_back(obstacle.empty() ? name : obstacle);
    afterwards.push_back(name);
  }
  for (const std::string& name : list_model_folder(folder)) {
    if (arrival_order(name) > 0 && !name.starts_with('.')) wanted.push_back(name);
    if (!leaving.contains(name)) afterwards.push_back(name);
  }
  std::ranges::copy(choose_support_files(afterwards), std::back_inserter(wanted));
  std::erase_if(wanted,
                [&](const std::string& name) { return leaving.contains(name) || !is_taken(folder / name); });
  return {wanted.begin(), wanted.end()};
}

}  // namespace

std::map<std::string, bool> own_files(const Path& folder) {
  std::map<std::string, bool> own = marked_files(folder);
  add_listed_files(folder, own);
  return own;
}

bool LeavingFile::is_disposable(const Path& file) const { return version_of(file) == disposable_version; }

SwapPlan plan_swap(const Path& folder, const NewModel& model) {
  if (!model.force) {
    for (const std::string& name : in_the_way(folder, model, {}))
      fail("{} has come to hold {}, which is in the way of the new model", folder.string(), quote(name));
    return {};
  }

  std::map<std::string, bool> leaving = marked_files(folder);
  bool list_is_short = !add_listed_files(folder, leaving);
  if (model.restored && leaving.empty()) {
    for (const std::string& name : restored_weights(folder, model)) {
      if (is_plain_file(folder, name)) leaving[name] = false;
    }
    list_is_short = !leaving.empty();
  }
  // Where the old model has no list, what may be its files can leave. They are kept.
  for (const std::string& name :
       list_is_short ? in_the_way(folder, model, leaving) : std::set<std::string>()) {
    if (is_plain_file(folder, name) && (arrival_order(name) == 0 || model.files.contains(name)))
      leaving[name] = false;
  }
  const auto comes_back = [&](const std::string& name) {
    const auto found = model.files.find(name);
    return found != model.files.end() && is_plain_file(folder, name) &&
           (found->second.empty() || holds([&] { return has_same_bytes(folder / name, found->second); }));
  };
  for (const std::string& name : in_the_way(folder, model, leaving)) {
    if (!comes_back(name)) {
      fail(
          "{} holds {}, which is in the way of the new model, and --force deletes only what Zubda wrote; "
          "move "
          "it, or choose another folder",
          folder.string(), quote(name));
    }
    leaving[name] = true;
  }
  SwapPlan plan;
  for (const auto& [name, intact] : leaving)
    plan[name] = {intact || comes_back(name) ? version_of(folder / name) : ""};
  return plan;
}

}  // namespace zubda
