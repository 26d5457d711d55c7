#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/packed/original_files.h"

namespace zubda {

/// A model folder that appears only when all of it is written and synced. Until then its files are in a
/// hidden folder, with names that nothing takes for weights.
class OutputFolder {
 public:
  /// Refuses a `path` that holds any of `source`, or that holds anything at all unless `force` is set.
  OutputFolder(const Path& path, const OriginalFiles& source, bool force);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// The caller syncs it.
  File create(const std::string& name);
  /// Copies a file in, and returns its SHA-256.
  std::string copy(const Path& from, const std::string& name);

  /// A name for a file that is dropped unless it is adopted.
  Path scratch(const std::string& name) const { return staging_ / (name + ".scratch"); }
  void adopt(const Path& scratch_file, const std::string& name);

  /// In a folder that exists, replaces the model's files and keeps all others.
  void commit();

 private:
  Path staged(size_t number) const;
  void move_files_into(const Path& folder) const;

  Path path_;
  bool existed_;
  Path staging_;
  std::optional<File> lock_;
  std::vector<std::string> names_;
};

}  // namespace zubda
