#include "engine/token_meanings.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/resources.h"
#include "base/units.h"

namespace zubda {
namespace {

/// Fine-tunes add a few tokens. More than one in so many make another language of it.
constexpr size_t kTokensPerAddedToken = 100;

std::optional<uint64_t> checksum_of_tokenizer(const ModelSource& source) {
  // Making that file from GGUF's metadata would cost more than comparing the tokens.
  if (source.gguf_header() != nullptr || !source.has("tokenizer.json")) return std::nullopt;
  const std::string text = source.read("tokenizer.json");
  return checksum_of(std::as_bytes(std::span(text)));
}

}  // namespace

TokenMeanings::TokenMeanings(const ModelSource& source) {
  const Tokenizer tokenizer = Tokenizer::load(source);
  bytes_.reserve(tokenizer.size());
  while (bytes_.size() < tokenizer.size())
    bytes_.push_back(tokenizer.bytes_of(static_cast<TokenId>(bytes_.size())));
  for (const std::string& name : tokenizer.special_tokens()) {
    if (const std::optional<TokenId> id = tokenizer.find(name)) {
      special_names_[*id] = name;
      special_ids_[name] = *id;
    }
  }
}

std::string TokenMeanings::describe(size_t id) const {
  const auto special = special_names_.find(id);
  if (special != special_names_.end()) return special->second;
  return bytes_[id];
}

bool TokenMeanings::is_moved_in(const TokenMeanings& other, size_t id) const {
  const auto there = other.special_ids_.find(describe(id));
  return special_names_.contains(id) && there != other.special_ids_.end() && there->second != id;
}

std::string TokenMeanings::difference_from(const TokenMeanings& other) const {
  const size_t shared = std::min(size(), other.size());
  for (size_t id = 0; id < shared; ++id) {
    if (describe(id) == other.describe(id)) continue;
    // A place that one keeps free, as a special token, the other may have given to a marker of its own.
    const bool renamed =
        (bytes_[id].empty() && other.is_marker(id)) || (other.bytes_[id].empty() && is_marker(id));
    if (!renamed || is_moved_in(other, id) || other.is_moved_in(*this, id))
      return fmt::format("token {} is {}, not {}", id, quote(describe(id)), quote(other.describe(id)));
  }
  const std::span<const std::string> more =
      std::span(size() > shared ? bytes_ : other.bytes_).subspan(shared);
  const size_t ordinary =
      std::ranges::count_if(more, [](const std::string& bytes) { return !bytes.empty(); });
  if (ordinary <= shared / kTokensPerAddedToken) return "";
  return fmt::format("it has {} tokens, not {}", with_commas(size()), with_commas(other.size()));
}

bool TokenMeanings::is_marker(size_t id) const {
  const std::string& bytes = bytes_[id];
  return bytes.empty() || (bytes.size() > 2 && bytes.starts_with('<') && bytes.ends_with('>'));
}

std::optional<size_t> require_same_meanings(const ModelSource& source, const ModelSource& other,
                                            std::string_view name) {
  if (const auto own = checksum_of_tokenizer(source); own && own == checksum_of_tokenizer(other))
    return std::nullopt;
  size_t shared = 0;
  {
    const TokenMeanings ours(source);
    const TokenMeanings theirs(other);
    if (const std::string difference = theirs.difference_from(ours); !difference.empty())
      fail("{} has another tokenizer: {}; give a model with the same tokenizer", name, difference);
    shared = std::min(ours.size(), theirs.size());
  }
  release_freed_memory();
  return shared;
}

}  // namespace zubda
