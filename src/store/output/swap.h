#pragma once

#include <vector>

#include "store/output/swap_plan.h"

// Changing the model in a folder that exists. Its staging folder, which the caller has locked, holds:
//   whole/      the new model, until the swap is decided
//   arriving/   the same, from then on
//   old/        files that have left, to be deleted
//   aside/      files that have left, to be kept
// So these names alone tell whether a swap that was cut short is to be finished or undone.

namespace zubda {

constexpr std::string_view kStagingName = ".zubda-partial";
constexpr std::string_view kWholeName = "whole";
constexpr std::string_view kLockName = "lock";
constexpr std::string_view kReplacedPrefix = ".zubda-replaced-";

/// File by file. After an error the folder is as it was. Returns the names of any folders that it has made
/// for files that are kept.
std::vector<std::string> swap_in_place(const Path& folder, const SwapPlan& plan);

bool has_unfinished_swap(const Path& folder);
/// Finishes or undoes one. Returns the same.
std::vector<std::string> settle_swap(const Path& folder);
void note_kept(const Path& folder, const std::vector<std::string>& names);

/// Makes `twin` what `folder` will be after the swap, out of hard links. False where that cannot be done.
bool link_twin(const Path& folder, const SwapPlan& plan, const Path& twin);

}  // namespace zubda
