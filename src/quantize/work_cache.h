#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bits.h"
#include "store/record.h"

namespace zubda {

/// A folder of results that are slow to make. Its name hashes everything that they depend on. When a run's
/// last one goes, the whole cache is trimmed to its limit.
class WorkCache {
 public:
  WorkCache(const Path& root, std::string_view dependencies);
  /// For results that also depend on more.
  WorkCache with(std::string_view dependencies) const { return {use_, folder_, dependencies}; }

  const Path& folder() const { return folder_; }
  /// Nothing if it is missing or damaged.
  std::optional<Record> find(const std::string& name) const;
  Record require(const std::string& name) const;
  void keep(const std::string& name, const Record& record) const;
  void drop(const std::string& name) const { std::filesystem::remove(folder_ / name); }
  /// A file with no name, which goes when it is closed.
  File temporary() const;

 private:
  struct Use;
  WorkCache(std::shared_ptr<Use> use, const Path& parent, std::string_view dependencies);

  std::shared_ptr<Use> use_;
  Path folder_;
};

}  // namespace zubda
