#pragma once

#include "text/tokenizer/vocabulary.h"

namespace zubda::tokenization {

/// BERT's "model" of tokenizer.json: takes the longest token off the front of a word, over and over.
class WordPiece {
 public:
  static bool describes(const JsonField& model);
  explicit WordPiece(const JsonField& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Appends the tokens of `word` to `out`, or the unknown token if any part has none.
  void encode(std::string_view word, std::vector<TokenId>& out) const;

 private:
  Vocabulary vocabulary_;
  std::string prefix_;  ///< Of the tokens that continue a word.
  size_t most_characters_;
  TokenId unknown_ = 0;
};

/// The tokenizer.json that transformers makes of a model's vocab.txt and tokenizer_config.json.
Json describe_vocab_file(const ModelSource& source);

}  // namespace zubda::tokenization
