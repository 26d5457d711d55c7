#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_range.h"
#include "store/model_source.h"
#include "text/tokenizer/decoder.h"

namespace zubda {

using TokenId = int32_t;

/// The text, its normalized copies, and at worst a token for each byte in a list that is copied as it grows.
constexpr uint64_t kTokenizingBytesPerByte = 16;

/// A BPE, SentencePiece or WordPiece tokenizer. Its const methods are thread-safe.
class Tokenizer {
 public:
  /// Reads tokenizer.json, or else tekken.json, tiktoken.model or vocab.txt. A step that is not implemented
  /// is an error that names it.
  static Tokenizer load(const ModelSource& source);
  static Tokenizer load(const gguf::Header& header);
  /// What load() reads, in the terms of tokenizer.json.
  static JsonField describe(const ModelSource& source);
  /// About how much memory it takes, by a formula that needs no loading.
  static uint64_t usual_bytes(const ModelSource& source);

  /// The tokens of UTF-8 `text`, with no special tokens added. A special token that overlaps one of the
  /// `literal` ranges stays ordinary text.
  std::vector<TokenId> encode(std::string_view text, std::span<const ByteRange> literal = {}) const;

  /// Adds what the post-processor puts around a text (BOS, EOS). A BOS that is already there is not repeated.
  std::vector<TokenId> add_special_tokens(std::vector<TokenId> ids) const;
  /// The BOS that add_special_tokens adds, if any.
  std::optional<TokenId> beginning_token() const;

  /// Always valid UTF-8. Ids without a token, as in a padded vocabulary, are skipped.
  std::string decode(std::span<const TokenId> ids, bool skip_special = true) const;

  /// What a token adds in the middle of a text, which may be part of a character. Empty for a special one.
  std::string bytes_of(TokenId id) const;

  /// The id of a token as tokenizer.json spells it.
  std::optional<TokenId> find(std::string_view token) const;
  std::span<const std::string> special_tokens() const;
  /// The highest id + 1.
  size_t size() const;

 private:
  friend class StreamDecoder;
  struct Parts;

  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Decodes one token at a time. The pieces are whole UTF-8 characters, and joined they equal
/// Tokenizer::decode.
class StreamDecoder {
 public:
  /// `preceding` is the prompt: it is not output, but lets a continuation keep its leading space.
  explicit StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> preceding = {});

  /// The text that `id` completes; may be empty.
  std::string push(TokenId id);
  /// What was still held back, such as U+FFFD for an unfinished character.
  std::string finish();

 private:
  std::shared_ptr<const Tokenizer::Parts> parts_;
  tokenization::Decoder decoder_;
};

}  // namespace zubda
