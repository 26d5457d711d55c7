#pragma once

#include "models/steps.h"

namespace zubda {

/// The attention half of a layer, and the activations that only it needs.
class AttentionBlock {
 public:
  AttentionBlock(const PassState& pass, Arena& arena, size_t max_tokens);

  void set_positions(std::span<const RopePosition> positions);
  /// Computes the queries, keys and values.
  void project();
  Rows keys() const { return keys_.first(pass_.rows); }
  Rows values() const { return values_.first(pass_.rows); }
  /// Keeps only these tokens' queries.
  void keep(std::span<const uint32_t> rows);
  /// Adds to the residual stream.
  void attend(std::span<const KvSpan> spans);

 private:
  const AttentionWeights& weights() const {
    return pass_.decoder.weights().layers[pass_.step.layer].attention;
  }
  void rotate(Rows rows, const Rotation& rotation) const;
  void make_heads(Rows in);
  void make_latent(Rows in, const LatentShape& shape);
  /// Head h of `out` begins with linears[h] of the start of head h of `in`.
  void project_heads(Rows in, std::span<const Linear> linears, Rows out) const;

  const PassState& pass_;
  std::vector<Rows> angles_;  ///< By rope: [tokens][cos, sin]
  Rows queries_;              ///< [tokens][query heads x key width]
  Rows keys_;                 ///< [tokens][KV heads x key width]
  Rows values_;               ///< [tokens][KV heads x value width]
  Rows attended_;             ///< [tokens][query heads x value width]
  // For latent attention, as the checkpoint has them:
  Rows query_latents_;  ///< [tokens][query rank]
  Rows head_queries_;   ///< [tokens][heads x (still + turned width)]
  Rows head_values_;    ///< [tokens][heads x value width]
};

}  // namespace zubda
