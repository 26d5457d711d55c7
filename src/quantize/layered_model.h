#pragma once

#include "engine/engine.h"
#include "models/forward_pass.h"
#include "quantize/training/tape.h"

namespace zubda {

using Tokens = std::vector<TokenId>;

/// A decoder that holds one layer's weights at a time, and takes whole sequences through that layer.
/// Hidden states are [tokens][hidden].
class LayeredModel {
 public:
  /// `context` is what the sequences may be long.
  LayeredModel(const ModelTensors& tensors, const DecoderConfig& config, WeightForm form,
               const Algebra& algebra, size_t context);

  const DecoderConfig& config() const { return decoder_->config(); }
  const DecoderWeights& weights() const { return decoder_->weights(); }
  const WeightLoader& loader() const { return loader_; }
  /// In the order of use.
  std::vector<const Matrix*> matrices_of(size_t layer) const;

  // Each of these three loads the weights that it needs, and drops the others.
  std::vector<Dense> embed(std::span<const Tokens> sequences);
  void advance(size_t layer, std::span<Dense> hidden);
  void hold_head() { hold({&weights().head.matrix}); }
  void drop_weights() { hold({}); }

  /// After hold_head(): the final norm's outputs, and the logits.
  std::pair<View, View> predict(const View& hidden);
  /// The gradient at the final norm's inputs, from that at its outputs.
  Dense reverse_final_norm(const View& hidden, const View& gradient);

  /// Runs a layer with the learner's weights, on the tape. The result lasts until the next call.
  View record(size_t layer, const View& hidden, Learner& learner);
  /// From the gradient at what record() gave, that at what it took.
  Dense reverse(const View& gradient);

  void discard_record() { tape_.discard(); }

  /// The most rows that predict() takes.
  static constexpr size_t kPredictedRows = 128;

 private:
  void hold(const std::vector<const Matrix*>& matrices);
  /// Without a layer, runs the embedding.
  View run(std::optional<size_t> layer, const Tokens& tokens, const View& hidden);

  const Algebra& algebra_;
  std::unique_ptr<Backend> cpu_;
  Tape tape_;
  Arena arena_;
  HostWeights resident_;
  WeightLoader loader_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<ForwardPass> pass_;
  Rows head_inputs_;
  Rows logits_;
};

}  // namespace zubda
