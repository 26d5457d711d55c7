#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace zubda::hub {

/// A file's content. The hash is its name in the cache: SHA-256 under Git LFS, else git's SHA-1.
struct Blob {
  std::string hash;
  uint64_t bytes = 0;
};

/// The files of one commit. It is stored as huggingface_hub stores it, in trees/<commit>.json:
///   {"format_version": 1, "files": {PATH: {"size", "blob_id", ["lfs_sha256", "lfs_size"], ["xet_hash"]}}}
class Listing {
 public:
  /// Nothing if the file is absent, damaged or of another version: the hub can be asked again.
  static std::optional<Listing> load(const Path& path);
  /// Adds one answer of the hub's tree API.
  void add_page(const Json& page, const std::string& source);

  /// Whether every file came with a usable name, size and hash. Other clients trust a stored listing,
  /// so only an exact one may be stored.
  bool is_exact() const { return exact_; }
  std::string to_json() const;

  /// In subfolders too.
  std::vector<std::string> names() const;
  /// As list_model_folder() would give them.
  std::vector<std::string> top_level_names() const;
  bool contains(const std::string& name) const { return files_.contains(name); }
  std::optional<uint64_t> size_of(const std::string& name) const;
  /// Nothing if the hub left out the size or the hash, as it does for a gated model.
  std::optional<Blob> blob(const std::string& name) const;

 private:
  struct Entry {
    int64_t bytes = -1;
    std::string git_hash;
    std::optional<std::string> lfs_hash;
    std::string xet_hash;
  };
  void add(const std::string& name, Entry entry);

  std::map<std::string, Entry> files_;
  bool exact_ = true;
};

}  // namespace zubda::hub
