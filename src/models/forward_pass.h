#pragma once

#include <span>
#include <vector>

#include "models/attention_block.h"
#include "models/feed_forward_block.h"

namespace zubda {

/// The next tokens of one sequence.
struct BatchEntry {
  SequenceState* state;
  std::span<const int32_t> tokens;
  size_t logit_count;  ///< How many of the last tokens' logits are wanted.
};

/// One batch on its way through a decoder, as steps that can be interleaved with those of other passes.
class ForwardPass {
 public:
  /// Tokens in one head step: enough to share the decoding of the head's weights, few enough for their
  /// logits.
  static constexpr size_t kHeadTokens = 96;

  /// With more than `max_logits` tokens' logits to give, it takes more head steps.
  ForwardPass(const Decoder& decoder, Arena& arena, size_t max_tokens, size_t max_logits = SIZE_MAX);
  ForwardPass(const ForwardPass&) = delete;
  ForwardPass& operator=(const ForwardPass&) = delete;

  /// The entries are of different sequences. They and the observer must last until the pass is done.
  void begin(std::span<const BatchEntry> entries, PassObserver& observer);
  /// After begin(): goes on from a later step, with whatever is put into residual(). For working layer by
  /// layer.
  void seek(Step step);
  Rows residual() const { return state_.residual.first(state_.rows); }
  Step next() const { return state_.step; }
  bool done() const { return state_.step.kind == Step::Kind::kDone; }
  /// Runs next().
  void step();

 private:
  struct Output {
    size_t entry;
    size_t position;
  };

  Step following(Step step) const;
  void expect_weights() const;
  std::vector<int32_t> positions() const;
  void embed();
  void attend(size_t layer);
  void keep_only_outputs();
  void emit_logits();

  const Decoder& decoder_;
  Backend& backend_;
  PassState state_;
  AttentionBlock attention_;
  FeedForwardBlock feed_forward_;
  Rows logits_;  ///< [a few tokens][vocabulary]
  std::vector<float> host_logits_;

  std::span<const BatchEntry> entries_;

  std::vector<KvSpan> spans_;  ///< By entry.
  std::vector<Output> outputs_;

  size_t emitted_ = 0;
};

}  // namespace zubda
