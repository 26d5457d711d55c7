#include "models/blocks/layer_reader.h"
#include "models/pass_state.h"

namespace zubda {
namespace {

class MlpBlock final : public Block {
 public:
  explicit MlpBlock(LayerReader& reader)
      : Block(reader.layer),
        activation_(reader.config.activation),
        norm_(reader.norm(reader.config.names.mlp_norm, reader.config.hidden)),
        out_norm_(reader.output_norm(reader.config.names.mlp_out_norm)),
        mlp_(reader.mlp(reader.config.names.mlp, reader.config.mlp_width_of(layer))) {}

  std::string_view name() const override { return "mlp"; }

  std::vector<MatrixGroup> matrices() const override {
    std::vector<MatrixGroup> groups;
    add_groups(groups, mlp_);
    return groups;
  }

  size_t room_bytes(size_t tokens) const override {
    return Room::bytes_for(tokens, [&](Room& room) { room.take(mlp_.up.matrix.rows); });
  }

  void finish(const PassState& pass, std::span<const KvSpan> /*spans*/) const override {
    const Rows expanded = Room(pass).take(mlp_.up.matrix.rows);
    pass.project(pass.normalized(norm_), {mlp_.expansion(activation_, expanded)});
    pass.add_to_residual(expanded, mlp_.down, out_norm_);
  }

 private:
  Activation activation_;
  Norm norm_;
  Norm out_norm_;
  Mlp mlp_;
};

}  // namespace

std::unique_ptr<Block> mlp_block(LayerReader& reader) { return std::make_unique<MlpBlock>(reader); }

}  // namespace zubda
