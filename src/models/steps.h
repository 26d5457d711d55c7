#pragma once

#include <span>

#include "models/decoder.h"

namespace zubda {

struct Step {
  /// A layer is kAttention, then either kMlp or kRoute and kExperts.
  enum class Kind { kEmbed, kAttention, kMlp, kRoute, kExperts, kHead, kDone };
  Kind kind;
  size_t layer;
};

/// Sees what a pass computes. The data is valid only during the call.
class PassObserver {
 public:
  virtual ~PassObserver() = default;
  /// In the order of the entries, then of the positions.
  virtual void on_logits(size_t entry, size_t position, std::span<const float> logits) = 0;
  /// Activations that are about to be multiplied, for calibration.
  virtual void on_input(Step /*step*/, const ProjectionGroup& /*group*/) {}
  /// Not called where the choices stay on a device.
  virtual void on_routing(size_t /*layer*/, const Assignment& /*assignment*/) {}
  virtual bool wants_choices() const { return false; }
  /// [tokens][chosen] experts, from `first_token` of a batch whose logits are all wanted.
  virtual void on_choices(size_t /*layer*/, size_t /*first_token*/,
                          std::span<const WeightedRow> /*choices*/) {}
};

/// What the steps of one pass share.
struct PassState {
  static PassState take(const Decoder& decoder, Arena& arena, size_t max_tokens) {
    return {decoder, decoder.backend(), arena.take_rows(max_tokens, decoder.config().hidden),
            arena.take_rows(max_tokens, decoder.config().hidden)};
  }

  /// Starts the residual stream.
  void embed(std::span<const int32_t> tokens, std::span<const RopePosition> positions) const {
    const DecoderWeights& weights = decoder.weights();
    backend.embed(weights.embedding, tokens, decoder.config().embedding_scale, residual.first(rows));
    if (weights.positions.rows == 0) return;
    std::vector<int32_t> indices;
    for (const RopePosition& position : positions) indices.push_back(position.index);
    backend.embed(weights.positions, indices, 1, scratch.first(rows));
    backend.add(scratch.first(rows), residual.first(rows));
  }

  void project(std::span<const ProjectionGroup> groups) const {
    for (const ProjectionGroup& group : groups) observer->on_input(step, group);
    backend.project(groups);
  }
  void project(Rows in, std::initializer_list<Projection> projections) const {
    const ProjectionGroup group = {in, projections};
    project({&group, 1});
  }

  WeightSource& weight_source() const { return *decoder.weights().embedding.source; }

  /// The residual stream through a norm.
  Rows normalized(const Norm& norm) const {
    backend.normalize(residual.first(rows), norm, scratch.first(rows));
    return scratch.first(rows);
  }

  /// Adds a block's last projection to the residual stream, through `norm` unless that is empty.
  void finish_block(Rows in, const Linear& linear, const Norm& norm) const {
    if (norm.empty())
      return project(in, {{&linear, residual.first(rows), true, decoder.config().residual_scale}});
    project(in, {{&linear, scratch.first(rows)}});
    backend.normalize(scratch.first(rows), norm, scratch.first(rows));
    backend.add(scratch.first(rows), residual.first(rows));
  }

  const Decoder& decoder;
  Backend& backend;
  Rows residual;  ///< [tokens][hidden]
  Rows scratch;   ///< [tokens][hidden]
  PassObserver* observer = nullptr;
  Step step = {Step::Kind::kDone, 0};
  size_t rows = 0;  ///< The tokens still in the pass.
};

}  // namespace zubda
