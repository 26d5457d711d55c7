#pragma once

#include <map>

#include "text/tokenizer/tokenizer.h"

namespace zubda {

/// What each id of a tokenizer stands for. Two models can be compared id by id only where these agree.
class TokenMeanings {
 public:
  explicit TokenMeanings(const ModelSource& source);

  /// The first way in which the two disagree, or empty. A special token may have been renamed, but not
  /// moved; and either may have a few more tokens at its end.
  std::string difference_from(const TokenMeanings& other) const;
  size_t size() const { return bytes_.size(); }

 private:
  std::string describe(size_t id) const;
  /// Special, missing, or such as "<think>".
  bool is_marker(size_t id) const;
  /// Whether the special token at `id` has another id in `other`.
  bool is_moved_in(const TokenMeanings& other, size_t id) const;

  std::vector<std::string> bytes_;  ///< Empty for a special token, and for an id without a token.
  std::map<size_t, std::string> special_names_;
  std::map<std::string, size_t> special_ids_;
};

/// How many ids, from 0, both models have tokens for; nothing if they have the very same tokenizer. An error
/// that begins with `name`, the other model's, if their ids mean different things.
std::optional<size_t> require_same_meanings(const ModelSource& source, const ModelSource& other,
                                            std::string_view name);

}  // namespace zubda
