#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_field.h"
#include "text/tokenizer/merge_table.h"
#include "text/tokenizer/merger.h"
#include "text/tokenizer/vocabulary.h"

namespace zubda::tokenization {

/// The "model" of tokenizer.json: turns one word into tokens.
class Bpe {
 public:
  /// With `lists`, the tokens and merges come from there.
  Bpe(const JsonField& model, const gguf::TokenizerFields* lists);
  Bpe(const Bpe&) = delete;
  Bpe& operator=(const Bpe&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  Merger make_merger() const { return Merger(merges_); }

  /// Appends the tokens of `word` to `out`.
  void encode(std::string_view word, Merger& merger, std::vector<TokenId>& out) const;

 private:
  bool can_spell_in_bytes(std::string_view character) const;
  TokenId unknown_id(std::string_view character) const;

  static constexpr TokenId kNoToken = -1;

  Vocabulary vocabulary_;
  MergeTable merges_;
  std::array<TokenId, 256> byte_ids_;  ///< Of "<0x00>" to "<0xFF>"; all kNoToken without byte_fallback.
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_;
  bool ignore_merges_;  ///< A word that is a token is taken whole.
};

}  // namespace zubda::tokenization
