#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/vocabulary.h"

namespace zubda::tokenization {

/// A merge's place in the model's list. The lowest applies first.
using Rank = uint32_t;
constexpr Rank kNoMerge = UINT32_MAX;

/// The model's "merges".
class MergeTable {
 public:
  MergeTable(const JsonField& field, const Vocabulary& vocabulary);

  size_t size() const { return results_.size(); }
  Rank rank(TokenId left, TokenId right) const { return slots_[slot_of(left, right)].rank; }
  TokenId result(Rank rank) const { return results_[rank]; }

  /// False if no merge joins a token that ends in the character `left` to one that begins with `right`.
  /// A word can be cut there without changing its tokens.
  bool may_join(std::string_view left, std::string_view right) const;

 private:
  struct Slot {
    TokenId left = 0;
    TokenId right = 0;
    Rank rank = kNoMerge;
  };

  size_t slot_of(TokenId left, TokenId right) const;

  std::vector<Slot> slots_;  ///< A power of two, probed linearly, at most half full.
  std::vector<TokenId> results_;
  std::vector<bool> seams_;  ///< By a hash of the two characters; a collision only forgoes a cut.
};

}  // namespace zubda::tokenization
