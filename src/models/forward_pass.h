#pragma once

#include <functional>
#include <span>
#include <vector>

#include "models/decoder.h"

namespace zubda {

/// The next tokens of one sequence.
struct BatchEntry {
  SequenceState* state;
  std::span<const int32_t> tokens;
  size_t logit_count;  ///< How many of the last tokens' logits are wanted.
};

struct Step {
  enum class Kind { kEmbed, kAttention, kMlp, kHead, kDone };
  Kind kind;
  size_t layer;
};

/// Sees what a pass computes. The data is valid only during the call.
class PassObserver {
 public:
  virtual ~PassObserver() = default;
  /// In the order of the entries, then of the positions.
  virtual void on_logits(size_t entry, size_t position, std::span<const float> logits) = 0;
  /// The activations that are about to be multiplied by `matrix`, for calibration.
  virtual void on_input(Step /*step*/, const Matrix& /*matrix*/, Rows /*input*/) {}
};

/// One batch on its way through a decoder, as steps that can be interleaved with those of other passes.
class ForwardPass {
 public:
  ForwardPass(const Decoder& decoder, Arena& arena, size_t max_tokens);

  /// The entries are of different sequences. They and the observer must last until the pass is done.
  void begin(std::span<const BatchEntry> entries, PassObserver& observer);
  Step next() const { return next_; }
  bool done() const { return next_.kind == Step::Kind::kDone; }
  /// Announces the following step's weights, then runs next().
  void step();

 private:
  struct Output {
    size_t entry;
    size_t position;
  };

  Step following(Step step) const;
  void announce(Step step) const;
  void project(Rows in, std::initializer_list<Projection> projections);
  void embed();
  void attend(size_t layer);
  void keep_only_outputs();
  void feed_forward(const LayerWeights& weights);
  void emit_logits();

  const Decoder& decoder_;
  Backend& backend_;
  Rows residual_;  ///< [tokens][hidden]
  Rows normed_;    ///< [tokens][hidden]
  Rows queries_;   ///< [tokens][query heads x head width]
  Rows keys_;      ///< [tokens][KV heads x head width]
  Rows values_;    ///< [tokens][KV heads x head width]
  Rows attended_;  ///< [tokens][query heads x head width]
  Rows expanded_;  ///< [tokens][MLP width]
  Rows angles_;    ///< [tokens][cos, sin]
  Rows logits_;    ///< [a few tokens][vocabulary]
  std::vector<float> host_floats_;

  std::span<const BatchEntry> entries_;
  PassObserver* observer_ = nullptr;
  std::vector<KvSpan> spans_;  ///< By entry.
  std::vector<Output> outputs_;
  size_t rows_ = 0;
  size_t emitted_ = 0;
  Step next_ = {Step::Kind::kDone, 0};
};

}  // namespace zubda
