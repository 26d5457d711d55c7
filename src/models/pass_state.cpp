#include "models/pass_state.h"

namespace zubda {

PassState::PassState(const Decoder& model, Arena& arena, size_t max_tokens)
    : decoder(model),
      backend(model.backend()),
      residual(arena.take_rows(max_tokens, model.config().hidden)),
      scratch(arena.take_rows(max_tokens, model.config().hidden)) {
  for (const Rope& rope : model.config().ropes)
    angles.push_back(arena.take_rows(max_tokens, 2 * rope.pairs()));
  size_t most = 0;
  for (const auto& block : model.weights().blocks) most = std::max(most, block->room_bytes(max_tokens));
  room = arena.take(most);
}

void PassState::set_positions(std::span<const RopePosition> positions) const {
  for (size_t rope = 0; rope < angles.size(); ++rope) {
    const size_t stride = angles[rope].stride;
    std::vector<float> values(positions.size() * stride);
    for (size_t row = 0; row < positions.size(); ++row)
      decoder.config().ropes[rope].angles_at(positions[row], &values[row * stride]);
    backend.write(std::as_bytes(std::span(values)), angles[rope].buffer);
  }
}

void PassState::embed(std::span<const int32_t> tokens, std::span<const RopePosition> positions) const {
  set_positions(positions);
  const DecoderWeights& weights = decoder.weights();
  backend.embed(weights.embedding, tokens, decoder.config().embedding_scale, residual.first(rows));
  if (weights.positions.rows == 0) return;
  std::vector<int32_t> indices;
  for (const RopePosition& position : positions) indices.push_back(position.index);
  backend.embed(weights.positions, indices, 1, scratch.first(rows));
  backend.add(scratch.first(rows), residual.first(rows));
}

void PassState::keep_rows(std::span<const uint32_t> kept, const Block& block,
                          const Block::Prepared& prepared) {
  if (std::exchange(rows, kept.size()) == kept.size() || kept.empty()) return;
  const Rows results = block.state().kind == StateSpec::Kind::kFixed ? prepared.state_input : Rows();
  for (const Rows& all : {residual, prepared.pending, results}) {
    if (all.width != 0) backend.gather(all, kept, all.first(rows));
  }
  for (const Rows& all : angles) backend.gather(all, kept, all.first(rows));
}

void PassState::project(Rows in, std::initializer_list<Projection> projections) const {
  const ProjectionGroup group = {in, projections};
  backend.project({&group, 1});
}

void PassState::rotate(Rows heads, size_t layer, const Rotation& rotation) const {
  if (!angles.empty())
    backend.rotate(heads, rotation, angles[decoder.config().layers[layer].rope].first(rows));
}

Rows PassState::normalized(const Norm& norm) const {
  backend.normalize(residual.first(rows), norm, scratch.first(rows));
  return scratch.first(rows);
}

void PassState::add_to_residual(Rows in, const Linear& linear, const Norm& out_norm) const {
  if (out_norm.empty())
    return project(in, {{&linear, residual.first(rows), true, decoder.config().residual_scale}});
  project(in, {{&linear, scratch.first(rows)}});
  add_normalized(scratch.first(rows), out_norm);
}

void PassState::add_normalized(Rows in, const Norm& out_norm) const {
  backend.normalize(in, out_norm, in);
  backend.add(in, residual.first(rows));
}

size_t Room::bytes_for(size_t tokens, FunctionRef<void(Room&)> lay_out) {
  Room counter(tokens);
  lay_out(counter);
  return counter.arena_.taken_bytes();
}

}  // namespace zubda
