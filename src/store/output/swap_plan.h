#pragma once

#include <map>
#include <string>

#include "base/file.h"

// Which files must leave a folder for a new model, and which of those are ours to delete.

namespace zubda {

constexpr std::string_view kQuantizationReportName = "quantization.json";
/// Begins the name in the mark of a model's file, so that a report saved beside it is not taken for one.
constexpr std::string_view kModelMarkPrefix = "model/";

/// The files that an earlier output in `folder` lists as its own, by its marks or in its packed file; and for
/// each, whether it is still as it was written.
std::map<std::string, bool> own_files(const Path& folder);

struct NewModel {
  /// By name: where its bytes can be read, or an empty path if they are yet to be made.
  std::map<std::string, Path> files;
  bool force = false;
  /// It is a publisher's own files. An earlier such output that has lost its marks looks like any other
  /// model.
  bool restored = false;
};

struct LeavingFile {
  /// Whether it may be deleted, which ends with any change to it after the plan was made.
  bool is_disposable(const Path& file) const;

  std::string disposable_version;  ///< Empty for a file that is to be kept.
};

using SwapPlan = std::map<std::string, LeavingFile>;

/// An error if the new model would overwrite a file that may not leave, or be loaded with one.
SwapPlan plan_swap(const Path& folder, const NewModel& model);

}  // namespace zubda
