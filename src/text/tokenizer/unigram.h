#pragma once

#include "base/function_ref.h"
#include "text/tokenizer/vocabulary.h"

namespace zubda::tokenization {

/// SentencePiece's usual "model" of tokenizer.json: cuts a word into the pieces whose scores add up to the
/// most.
class Unigram {
 public:
  static bool describes(const JsonField& model);
  explicit Unigram(const JsonField& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Appends the tokens of `word` to `out`. No piece for which `is_barred` holds is taken.
  void encode(std::string_view word, FunctionRef<bool(TokenId)> is_barred, std::vector<TokenId>& out) const;

 private:
  /// For each byte offset, the last piece of the best way to there.
  std::vector<TokenId> find_last_pieces(std::string_view word, FunctionRef<bool(TokenId)> is_barred) const;
  /// Appends the tokens of text that has no pieces, from the last to the first.
  void spell_backwards(std::string_view text, std::vector<TokenId>& out) const;

  Vocabulary vocabulary_;
  std::vector<double> scores_;  ///< By id.
  size_t longest_ = 4;          ///< In bytes, of a piece or a character.
  std::optional<TokenId> unknown_;
  double unknown_score_ = 0;
  bool byte_fallback_;
};

}  // namespace zubda::tokenization
