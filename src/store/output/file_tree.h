#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file_names.h"

// Work on all the files below a folder. No link is ever followed.

namespace zubda {

/// 0 for other files, 1 for weights and 2 for their index. Files arrive in this order and leave in the
/// opposite one, so that a folder never loads unless it is whole.
int arrival_order(std::string_view name);

/// The relative names of everything but folders, in order of arrival. None if `folder` is not a real one.
std::vector<std::string> files_below(const Path& folder, bool in_hidden_folders = true);

/// The first part of the way to `name` that is taken by a link or a file. Empty if there is none.
std::string obstacle_above(const Path& folder, const std::string& name);
void make_folders(const Path& path);
/// Removes the folders above `name`, within `folder`, that are empty.
void prune_above(const Path& folder, const std::string& name);

/// False if its name in `to` is taken.
bool move_file(const Path& from, const Path& to, const std::string& name);
/// Moves all but those whose names are taken.
void move_files(std::span<const Path> from, const Path& to);
/// Removes a tree that holds no file, or else renames it to `prefix` and a number, which is the result.
Path remove_or_keep(const Path& tree, const Path& prefix);

}  // namespace zubda
