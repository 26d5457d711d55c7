#pragma once

#include <span>
#include <vector>

#include "engine/process_group.h"
#include "text/tokenizer/tokenizer.h"

namespace zubda {

/// The tokens that a model has read, and what its layers keep of them. Must not outlive its engine.
class Sequence {
 public:
  std::span<const TokenId> tokens() const { return tokens_; }
  size_t length() const { return tokens_.size(); }

  /// If a sliding window has moved too far past `length`, this and share_prefix() keep nothing.
  void truncate(size_t length);
  /// A new sequence of the first `length` tokens, which shares their memory with this one.
  Sequence share_prefix(size_t length) const;
  /// How much of `other`'s beginning this holds too, and can go back to, in order to read on past its end.
  size_t common_length(std::span<const TokenId> other) const;
  /// Whether what it holds is right for a sequence of this length. Under LongRoPE, it may not be.
  bool suits(size_t length) const { return tokens_.empty() || is_long_ == (length > short_context_); }
  /// The most pages of the KV cache that so many more tokens would take.
  size_t pages_to_extend(size_t count) const;

  /// Null unless the engine leads a team.
  const SequenceTwin* twin() const { return twin_.get(); }

 private:
  friend class Engine;
  Sequence() = default;
  size_t reachable(size_t length) const;

  std::vector<TokenId> tokens_;
  SequenceState state_;
  size_t short_context_ = SIZE_MAX;
  bool is_long_ = false;  ///< See RopePosition.
  std::unique_ptr<SequenceTwin> twin_;
};

}  // namespace zubda
