#pragma once

#include <span>

#include "models/decoder.h"

namespace zubda {

/// Sees what a pass computes. The data is valid only during the call.
class PassObserver {
 public:
  virtual ~PassObserver() = default;
  /// In the order of the entries, then of the positions.
  virtual void on_logits(size_t entry, size_t position, std::span<const float> logits) = 0;
  /// A block has finished a part of its work that traces show apart from the rest.
  virtual void on_part_done(std::string_view /*name*/) {}
  /// Not called where the choices stay on a device.
  virtual void on_routing(size_t /*layer*/, const Assignment& /*assignment*/) {}
  virtual bool wants_choices() const { return false; }
  /// [tokens][chosen] experts, from `first_token` of a batch whose logits are all wanted.
  virtual void on_choices(size_t /*layer*/, size_t /*first_token*/,
                          std::span<const WeightedRow> /*choices*/) {}
};

/// What the blocks of one pass share.
struct PassState {
  PassState(const Decoder& model, Arena& arena, size_t max_tokens);

  void set_positions(std::span<const RopePosition> positions) const;
  /// Sets the positions, and starts the residual stream.
  void embed(std::span<const int32_t> tokens, std::span<const RopePosition> positions) const;
  /// Only these rows of the residual stream, and of what a block has prepared, go on. They must rise.
  void keep_rows(std::span<const uint32_t> kept, const Block& block, const Block::Prepared& prepared);

  void project(Rows in, std::initializer_list<Projection> projections) const;
  /// Applies a layer's rotary embedding, if the model has one.
  void rotate(Rows heads, size_t layer, const Rotation& rotation) const;
  /// The residual stream through a norm, in `scratch`.
  Rows normalized(const Norm& norm) const;
  /// Adds a block's last projection to the residual stream, through `out_norm` unless that is empty.
  void add_to_residual(Rows in, const Linear& linear, const Norm& out_norm) const;
  /// Overwrites `in`.
  void add_normalized(Rows in, const Norm& out_norm) const;
  WeightSource& weight_source() const { return *decoder.weights().embedding.source; }

  const Decoder& decoder;
  Backend& backend;
  Rows residual;             ///< [tokens][hidden]
  Rows scratch;              ///< [tokens][hidden]
  std::vector<Rows> angles;  ///< By rope: [tokens][cos, sin]
  Buffer room;               ///< For the activations of the block that is running.
  PassObserver* observer = nullptr;
  size_t rows = 0;  ///< The tokens still in the pass.
};

/// Lays out a block's activations in PassState::room. The same calls always give the same buffers.
class Room {
 public:
  explicit Room(const PassState& pass)
      : arena_(pass.room), capacity_(pass.residual.count), tokens_(pass.rows) {}
  /// What `lay_out` takes for so many tokens.
  static size_t bytes_for(size_t tokens, FunctionRef<void(Room&)> lay_out);

  /// [tokens x rows_per_token][width]
  Rows take(size_t width, size_t rows_per_token = 1) {
    return arena_.take_rows(capacity_ * rows_per_token, width).first(tokens_ * rows_per_token);
  }
  Buffer take_bytes(size_t per_token) { return arena_.take(capacity_ * per_token); }

 private:
  explicit Room(size_t tokens) : capacity_(tokens), tokens_(tokens) {}

  Arena arena_;
  size_t capacity_;
  size_t tokens_;
};

}  // namespace zubda
