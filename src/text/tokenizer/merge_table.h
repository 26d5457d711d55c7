#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/vocabulary.h"

namespace zubda::tokenization {

/// A merge's place in the model's list. The lowest applies first.
using Rank = uint32_t;
constexpr Rank kNoMerge = UINT32_MAX;

/// The model's "merges". A SentencePiece model from GGUF has "scores" instead, by id: any two tokens merge if
/// together they spell one that has a score, the highest first.
class MergeTable {
 public:
  /// `vocabulary` must outlive it.
  MergeTable(const JsonField& model, const Vocabulary& vocabulary);
  MergeTable(const gguf::TokenizerFields& fields, const Vocabulary& vocabulary);

  /// All ranks are below it.
  size_t size() const { return slots_.empty() ? kNoMerge : results_.size(); }
  Rank rank(TokenId left, TokenId right) const {
    return slots_.empty() ? scored_rank(left, right) : slots_[slot_of(left, right)].rank;
  }
  /// Of a pair that has this rank.
  TokenId result(Rank rank, TokenId left, TokenId right) const {
    return slots_.empty() ? joined(left, right).value_or(0) : results_[rank];
  }

  /// False if no merge joins a token that ends in the character `left` to one that begins with `right`.
  /// A word can be cut there without changing its tokens.
  bool may_join(std::string_view left, std::string_view right) const;

 private:
  struct Slot {
    TokenId left = 0;
    TokenId right = 0;
    Rank rank = kNoMerge;
  };

  void reserve(size_t merges);
  /// False if the vocabulary lacks either token or their result.
  bool add(std::string_view left, std::string_view right);
  void set_scores(std::span<const float> scores);
  std::optional<TokenId> joined(TokenId left, TokenId right) const;
  Rank scored_rank(TokenId left, TokenId right) const;
  size_t slot_of(TokenId left, TokenId right) const;

  const Vocabulary& vocabulary_;
  std::vector<Slot> slots_;  ///< A power of two, probed linearly, at most half full. None with scores.
  std::vector<TokenId> results_;
  std::vector<Rank> scored_ranks_;  ///< By the id of the result.
  std::vector<bool> seams_;         ///< By a hash of the two characters; a collision only forgoes a cut.
};

}  // namespace zubda::tokenization
