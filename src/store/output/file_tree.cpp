#include "store/output/file_tree.h"

#include <algorithm>

#include "base/error.h"
#include "store/weight_files.h"

namespace zubda {
namespace {

namespace fs = std::filesystem;

/// Unlike remove_all, it cannot take a file that has just arrived.
void remove_empty_folders(const Path& tree) {
  for (const std::string& name : list_folder(tree)) {
    if (is_real_folder(tree / name)) remove_empty_folders(tree / name);
  }
  std::error_code error;
  if (fs::remove(tree, error); error && error != std::errc::directory_not_empty)
    fail("cannot remove {}: {}", tree.string(), error.message());
}

}  // namespace

int arrival_order(std::string_view name) {
  return name.ends_with(kIndexSuffix) ? 2 : name.ends_with(".safetensors") ? 1 : 0;
}

std::vector<std::string> files_below(const Path& folder, bool in_hidden_folders) {
  std::vector<std::string> names;
  if (!is_real_folder(folder)) return names;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied), end;
       entry != end; ++entry) {
    if (!is_real_folder(entry->path())) {
      names.push_back(entry->path().lexically_relative(folder));
    } else if (!in_hidden_folders && entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    }
  }
  std::ranges::stable_sort(names, {}, arrival_order);
  return names;
}

std::string obstacle_above(const Path& folder, const std::string& name) {
  for (size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
    if (std::string above = name.substr(0, end); is_taken(folder / above) && !is_real_folder(folder / above))
      return above;
  }
  return "";
}

void make_folders(const Path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("cannot create {}: {}", path.string(), error.message());
}

void prune_above(const Path& folder, const std::string& name) {
  std::error_code not_empty;
  for (Path above = Path(name).parent_path(); !above.empty(); above = above.parent_path()) {
    if (is_real_folder(folder / above)) fs::remove(folder / above, not_empty);
  }
}

bool move_file(const Path& from, const Path& to, const std::string& name) {
  if (!obstacle_above(to, name).empty()) return false;
  make_folders((to / name).parent_path());
  if (rename_if_free(from / name, to / name)) return true;
  // Where a move is a link and an unlink, a kill may have come between them.
  return version_of(from / name) == version_of(to / name) && fs::remove(from / name);
}

void move_files(std::span<const Path> from, const Path& to) {
  std::vector<std::pair<std::string, const Path*>> files;
  for (const Path& folder : from) {
    for (std::string& name : files_below(folder)) files.emplace_back(std::move(name), &folder);
  }
  std::ranges::stable_sort(files, {}, [](const auto& file) { return arrival_order(file.first); });
  for (const auto& [name, folder] : files) move_file(*folder, to, name);
}

Path remove_or_keep(const Path& tree, const Path& prefix) {
  if (is_real_folder(tree)) remove_empty_folders(tree);
  while (is_real_folder(tree)) {
    if (Path kept = numbered_name(prefix); rename_if_free(tree, kept)) return kept;
  }
  return {};
}

}  // namespace zubda
