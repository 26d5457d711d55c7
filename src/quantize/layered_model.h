#pragma once

#include "engine/engine.h"
#include "models/pass.h"
#include "quantize/held_weights.h"
#include "quantize/training/tape.h"
#include "store/record.h"

namespace zubda {

using Tokens = std::vector<TokenId>;

/// What one sequence takes from layer to layer, or the gradients at that.
struct Activations {
  void put_into(Record& record) const;
  static Activations take_from(Record& record, std::span<const TokenId> tokens);

  std::span<const TokenId> tokens;
  /// [tokens][hidden], or several residual streams side by side until the last layer has mixed them.
  Dense hidden;
  /// What one layer makes for later ones, and none changes: keys, values, a choice of positions, or every
  /// layer's own input. Each is [tokens][its width], by the number of its link.
  std::map<size_t, Dense> shared = {};
};

/// A decoder that holds one layer's weights at a time, and takes whole sequences through that layer.
class LayeredModel {
 public:
  /// `context` is what the sequences may be long.
  LayeredModel(const ModelTensors& tensors, const DecoderConfig& config, WeightForm form,
               const Algebra& algebra, size_t context);

  const DecoderConfig& config() const { return decoder_->config(); }
  const DecoderWeights& weights() const { return decoder_->weights(); }
  const WeightLoader& loader() const { return loader_; }
  /// The floats of one token's Activations::hidden, at most, and of its Activations::shared.
  size_t hidden_width() const { return hidden_before(0).width; }
  size_t shared_width() const;
  /// Of its vectors and its rows.
  uint64_t own_bytes() const { return arena_.taken_bytes(); }
  /// Weights beyond this are not held, but made again at each use.
  void limit_weights(uint64_t bytes) { room_ = bytes; }
  /// In the order of use.
  std::vector<const Matrix*> matrices_of(size_t layer) const;

  // Each of these loads the weights that it needs, and drops the others.
  /// The sequences must outlast the result.
  std::vector<Activations> embed(std::span<const Tokens> sequences);
  void advance(size_t layer, std::span<Activations> sequences);
  void hold_head() { hold({&weights().head.matrix}); }
  /// For multiply().
  void hold_both_ways(size_t layer);
  void drop_weights() { hold({}); }

  /// Learner::multiply() with this model's own weights, or a transpose of them in 8 bits.
  void multiply(const Matrix& matrix, bool backward, const View& in, const View& out);
  /// After hold_head(): the final norm's outputs, and the logits.
  std::pair<View, View> predict(const View& hidden);
  /// The gradient at the final norm's inputs, from that at its outputs.
  Dense reverse_final_norm(const View& hidden, const View& gradient);

  /// Runs a layer with the learner's weights, on the tape. Of what is shared, it gives only what it makes.
  Activations record(size_t layer, const Activations& inputs, Learner& learner);
  /// Turns the gradients at that layer's outputs into those at its inputs. One that is missing counts as
  /// zero.
  void reverse(size_t layer, Activations& gradients);

  void discard_record() { tape_.discard(); }

  /// The most rows that predict() takes.
  static constexpr size_t kPredictedRows = 128;

 private:
  /// Rows that one layer writes and later ones read.
  struct Link {
    Rows rows;
    size_t writer;
    std::set<size_t> readers = {};
  };

  void find_links(size_t context);
  void hold(const std::vector<const Matrix*>& matrices);
  /// Returns the tokens' positions.
  std::vector<RopePosition> begin(std::span<const TokenId> tokens);
  /// Where Activations::hidden lies before a layer, or after the last.
  Rows hidden_before(size_t layer) const;
  Activations run(size_t layer, const Activations& inputs);
  void run_block(size_t number, SequenceState& state);

  const Algebra& algebra_;
  std::unique_ptr<Backend> cpu_;
  Tape tape_;
  Arena arena_;
  HeldWeights held_;
  uint64_t room_ = UINT64_MAX;
  std::map<size_t, Matrix> transposes_;  ///< By Matrix::number.
  WeightLoader loader_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<PassState> pass_;
  std::vector<Link> links_;
  /// By the layer that owns a shared KV cache: its block, and the link of its keys. The next has the values.
  std::map<size_t, std::pair<size_t, size_t>> shared_caches_;
  Rows head_inputs_;
  Rows logits_;
  std::unique_ptr<Memory> product_rows_;  ///< For multiply().
  size_t product_bytes_ = 0;
};

/// Takes a layer's outputs, and keeps what earlier layers have shared.
void carry_on(Activations& activations, Activations outputs);

}  // namespace zubda
