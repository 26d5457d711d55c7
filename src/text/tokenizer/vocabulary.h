#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_field.h"
#include "store/gguf/tokenizer_fields.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda::tokenization {

/// The model's "vocab", in both directions. A few flat arrays, since building it delays the first token.
class Vocabulary {
 public:
  explicit Vocabulary(const JsonField& field);
  explicit Vocabulary(const gguf::TokenizerFields& fields);

  std::optional<TokenId> find(std::string_view token) const;
  std::optional<std::string_view> token(TokenId id) const;

  /// The number of tokens, which is less than id_limit() if the ids have gaps.
  size_t count() const { return entries_.size(); }
  size_t id_limit() const { return entry_of_id_.size(); }

 private:
  struct Entry {
    uint32_t offset;
    uint32_t length;
    TokenId id;
  };
  static constexpr uint32_t kNoEntry = UINT32_MAX;

  std::string_view text_of(uint32_t entry) const;
  /// The slot that holds `token`, or the free one where it belongs.
  size_t slot_of(std::string_view token) const;

  std::string texts_;
  std::vector<Entry> entries_;
  std::vector<uint32_t> entry_of_id_;
  std::vector<uint32_t> slots_;  ///< Entries by hash: a power of two, probed linearly, at most half full.
};

}  // namespace zubda::tokenization
