#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace zubda::hub {

/// `owner/name[:tag][@revision]`. The repository and the revision are safe to use in a path.
struct ModelName {
  std::string repository;  ///< "owner/name"
  std::string tag;         ///< Chooses among GGUF files. Empty if there is none.
  std::string revision = "main";
  bool revision_given = false;

  /// Nothing if `text` is not of that form. A malformed revision or tag is an error.
  static std::optional<ModelName> parse(std::string_view text);
};

/// 40 lower-case hexadecimal digits: a commit, or a file kept in git.
bool is_git_hash(std::string_view text);
/// 64 of them: a file kept in Git LFS.
bool is_sha256(std::string_view text);

}  // namespace zubda::hub
