#include "store/hub/model_name.h"

#include <algorithm>

#include "base/error.h"
#include "store/weight_files.h"

namespace zubda::hub {
namespace {

constexpr size_t kLongestPart = 96;

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// The hub's rule for owners and names. "--" is what joins them in the cache.
bool is_name_part(std::string_view part) {
  return !part.empty() && part.size() <= kLongestPart && is_word_character(part.front()) &&
         is_word_character(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos &&
         std::ranges::all_of(part, [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::optional<ModelName> ModelName::parse(std::string_view text) {
  const std::string_view repository = text.substr(0, text.find_first_of(":@"));
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_name_part(repository.substr(0, slash)) ||
      !is_name_part(repository.substr(slash + 1)) || repository.ends_with(".safetensors") ||
      (text == repository && text.ends_with(".gguf"))) {
    return std::nullopt;
  }
  // Git allows no colon in a revision, so the tag may come before it or after.
  const size_t at = text.find('@');
  const size_t colon = text.find(':');
  const auto part_after = [&](size_t mark, size_t other) {
    return text.substr(mark + 1, other > mark ? other - mark - 1 : std::string_view::npos);
  };
  ModelName name;
  name.repository = repository;
  if (colon != std::string_view::npos) {
    name.tag = part_after(colon, at);
    if (name.tag.empty()) fail("{} has no tag after its colon; give one, such as :Q4_K_M", quote(text));
  }
  if (at == std::string_view::npos) return name;
  name.revision = part_after(at, colon);
  name.revision_given = true;
  if (!stays_inside_folder(name.revision)) {
    fail("{} is not a revision; give a branch, a tag or a commit after the @", quote(name.revision));
  }
  return name;
}

bool is_git_hash(std::string_view text) { return text.size() == 40 && is_hex(text); }
bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

}  // namespace zubda::hub
