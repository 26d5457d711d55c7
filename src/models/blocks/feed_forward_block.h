#pragma once

#include "models/steps.h"

namespace zubda {

/// The MLP or the experts of a layer, and the activations that only they need.
class FeedForwardBlock {
 public:
  enum class Experts { kHere, kElsewhere };
  FeedForwardBlock(const PassState& pass, Arena& arena, size_t max_tokens, Experts experts = Experts::kHere);

  void run_mlp();
  /// Chooses each token's experts, and announces their weights.
  void route();
  void run_experts();

  // Instead of those two, for experts that run elsewhere:
  /// [tokens][chosen]. The experts' input is left in the pass's scratch.
  std::vector<WeightedRow> choose();
  void run_shared_experts() { run_together({}, true); }
  Rows results() const { return slot_results_; }
  /// `terms` are [tokens][chosen] rows of results().
  void add_results(std::span<const WeightedRow> terms);

 private:
  const FeedForwardWeights& weights() const {
    return pass_.decoder.weights().layers[pass_.step.layer].feed_forward;
  }
  const DecoderConfig& config() const { return pass_.decoder.config(); }
  void score();
  void guess_next_experts();
  std::vector<WeightedRow> read_choices() const;
  void run_together(std::span<const size_t> experts, bool with_shared);

  const PassState& pass_;
  Rows expanded_;       ///< [tokens][MLP or shared experts' width]
  Rows router_logits_;  ///< [tokens][experts]
  Rows slot_expanded_;  ///< [slots][expert width]
  Rows slot_results_;   ///< [slots][hidden]
  Buffer choices_;      ///< [slots], by token
  bool mixes_ = false;  ///< Whether those stay on the back end. Otherwise:
  Assignment assignment_;
  // The chosen experts. Those at hand are computed while the others are fetched.
  std::vector<size_t> at_hand_;
  std::vector<size_t> missing_;
};

}  // namespace zubda
