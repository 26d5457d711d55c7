#include "store/output/swap.h"

#include <algorithm>

#include "base/error.h"
#include "base/progress.h"
#include "store/output/file_tree.h"

namespace zubda {
namespace {

namespace fs = std::filesystem;

/// A folder with more of the user's own entries, such as a home folder, is not mirrored.
constexpr size_t kMostMirroredEntries = 10'000;

struct SwapPlaces {
  explicit SwapPlaces(const Path& folder) : staging(folder / kStagingName) {}

  Path staging;
  Path whole = staging / kWholeName;
  Path arriving = staging / "arriving";
  Path old = staging / "old";
  Path aside = staging / "aside";
};

}  // namespace

std::vector<std::string> swap_in_place(const Path& folder, const SwapPlan& plan) {
  const SwapPlaces at(folder);
  const auto must_move = [&](const Path& from, const Path& to, const std::string& name) {
    if (!move_file(from, to, name))
      fail("something else has written {} in the meantime", (to / name).string());
  };
  const std::vector<std::string> coming = files_below(at.whole);
  size_t arrived = 0;
  try {
    for (const int order : {2, 1, 0}) {
      for (const auto& [name, file] : plan) {
        if (arrival_order(name) != order || !is_taken(folder / name)) continue;
        must_move(folder, file.is_disposable(folder / name) ? at.old : at.aside, name);
        prune_above(folder, name);
      }
    }
    rename_durably(at.whole, at.arriving);
    for (; arrived < coming.size(); ++arrived) must_move(at.arriving, folder, coming[arrived]);
  } catch (const Error&) {
    while (arrived > 0) {
      must_move(folder, at.arriving, coming[--arrived]);
      prune_above(folder, coming[arrived]);
    }
    if (is_taken(at.arriving)) rename_durably(at.arriving, at.whole);
    note_kept(folder, settle_swap(folder));
    throw;
  }
  return settle_swap(folder);
}

bool has_unfinished_swap(const Path& folder) {
  const SwapPlaces at(folder);
  return is_real_folder(at.staging) &&
         (is_real_folder(at.arriving) || is_real_folder(at.old) || is_real_folder(at.aside));
}

std::vector<std::string> settle_swap(const Path& folder) {
  if (!has_unfinished_swap(folder)) return {};
  const SwapPlaces at(folder);
  if (is_real_folder(at.arriving)) {
    move_files({&at.arriving, 1}, folder);
    fs::remove_all(at.old);
  } else {
    move_files(std::vector{at.old, at.aside}, folder);
  }
  std::vector<std::string> kept;
  for (const Path& rest : {at.old, at.aside, at.arriving}) {
    if (const Path place = remove_or_keep(rest, folder / kReplacedPrefix); !place.empty())
      kept.push_back(place.filename());
  }
  return kept;
}

void note_kept(const Path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    note(printable(fmt::format("Files that had to make way, and may hold your own work, are kept in {}",
                               (folder / name).string())));
  }
}

bool link_twin(const Path& folder, const SwapPlan& plan, const Path& twin) try {
  const SwapPlaces at(folder);
  const Path aside = twin / numbered_name(folder / kReplacedPrefix).filename();
  std::vector<Path> made = {twin};
  const auto link = [&](const Path& from, const Path& to) {
    if (fs::create_directories(to.parent_path())) made.push_back(to.parent_path());
    fs::create_hard_link(from, to);
  };
  fs::create_directory(twin, folder);
  link(at.staging / kLockName, twin / kStagingName / kLockName);  // It keeps other writers out of both.
  size_t mirrored = 0;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    const Path& path = entry->path();
    const Path name = path.lexically_relative(folder);
    if (path == at.staging) {
      entry.disable_recursion_pending();
    } else if (const auto leaving = plan.find(name); leaving != plan.end()) {
      if (!leaving->second.is_disposable(path)) link(path, aside / name);
    } else if (++mirrored > kMostMirroredEntries) {
      return false;
    } else if (is_real_folder(path)) {
      fs::create_directory(made.emplace_back(twin / name), path);
    } else {
      link(path, twin / name);
    }
  }
  for (const auto& [name, file] : plan) prune_above(twin, name);
  for (const std::string& name : files_below(at.whole)) link(at.whole / name, twin / name);
  std::ranges::for_each(made, sync_folder);
  return true;
} catch (const fs::filesystem_error&) {
  return false;
}

}  // namespace zubda
