#pragma once

#include "engine/tiny_model.h"
#include "models/blocks/layer_reader.h"
#include "models/pass_state.h"

namespace zubda::testing {

/// The simplest recurrent block: an MLP of its input plus the sum so far. It is all that such a block needs.
class RunningSum final : public Block {
 public:
  static inline size_t tokens_seen = 0;

  explicit RunningSum(LayerReader& reader)
      : Block(reader.layer),
        norm_(reader.norm(reader.config.names.mlp_norm, reader.config.hidden)),
        mlp_(reader.mlp(reader.config.names.mlp, reader.config.mlp_width)) {}

  std::string_view name() const override { return "sum"; }
  std::vector<MatrixGroup> matrices() const override {
    std::vector<MatrixGroup> groups;
    add_groups(groups, mlp_);
    return groups;
  }
  StateSpec state() const override {
    return {.kind = StateSpec::Kind::kFixed,
            .input_width = norm_.width,
            .fixed_bytes = norm_.width * sizeof(float)};
  }
  size_t room_bytes(size_t tokens) const override {
    return Room::bytes_for(tokens, [&](Room& room) { take_buffers(room); });
  }

  Prepared prepare(const PassState& pass) const override {
    Room room(pass);
    const auto [sums, inputs, expanded] = take_buffers(room);
    for (const Rows& rows : {sums, inputs})
      pass.backend.normalize(pass.residual.first(pass.rows), norm_, rows);
    return {sums, inputs};
  }

  void update(Backend& backend, Rows sums, std::span<const KvSpan> spans) const override {
    for (const KvSpan& span : spans) {
      const auto row = [&](size_t index) { return sums.slice(span.first_row + index, 1); };
      if (span.rows == 0) continue;
      if (!span.pages[0].empty()) backend.add({span.pages[0], 1, sums.width}, row(0));
      for (size_t index = 1; index < span.rows; ++index) backend.add(row(index - 1), row(index));
      backend.copy(row(span.rows - 1).buffer, span.pages[1]);
      tokens_seen += span.rows;
    }
  }

  void finish(const PassState& pass, std::span<const KvSpan> /*spans*/) const override {
    Room room(pass);
    const auto [sums, inputs, expanded] = take_buffers(room);
    pass.backend.add(inputs, sums);
    pass.backend.normalize(sums, norm_, sums);
    pass.project(sums, {mlp_.expansion(Activation::kSilu, expanded)});
    pass.add_to_residual(expanded, mlp_.down, {});
  }

 private:
  std::array<Rows, 3> take_buffers(Room& room) const {
    return {room.take(norm_.width), room.take(norm_.width), room.take(mlp_.up.matrix.rows)};
  }

  Norm norm_;
  Mlp mlp_;
};

inline std::unique_ptr<Block> running_sum(LayerReader& reader) {
  return std::make_unique<RunningSum>(reader);
}

/// The model's config with other blocks in its layers. An MLP may be made of a mixture's first expert.
inline DecoderConfig with_blocks(const TinyModel& model, const std::vector<std::vector<BlockKind>>& layers) {
  DecoderConfig config = LoneEngine::config_of(model.path());
  for (size_t layer = 0; layer < layers.size(); ++layer) config.layers[layer].blocks = layers[layer];
  config.names.ignored.emplace_back("layers.");
  if (config.routing.experts == 0) return config;
  config.names.mlp = "block_sparse_moe.experts.0.";
  config.names.gate = "w1";
  config.names.up = "w3";
  config.names.down = "w2";
  return config;
}

}  // namespace zubda::testing
