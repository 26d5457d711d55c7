#include "models/blocks/attention_block.h"

#include <numeric>

namespace zubda {

AttentionBlock::AttentionBlock(const PassState& pass, Arena& arena, size_t max_tokens) : pass_(pass) {
  const DecoderConfig& config = pass.decoder.config();
  const KvLayout& layout = pass.decoder.kv_layout();
  for (const Rope& rope : config.ropes) angles_.push_back(arena.take_rows(max_tokens, 2 * rope.pairs()));
  queries_ = arena.take_rows(max_tokens, config.query_heads * layout.key_width);
  keys_ = arena.take_rows(max_tokens, layout.heads * layout.key_width);
  values_ = config.latent ? keys_ : arena.take_rows(max_tokens, layout.heads * layout.value_width);
  attended_ = arena.take_rows(max_tokens, config.query_heads * layout.value_width);
  if (const auto& latent = config.latent) {
    query_latents_ = arena.take_rows(max_tokens, latent->query_rank);
    head_queries_ = arena.take_rows(
        max_tokens, config.query_heads * (latent->qk_nope_head_dim + latent->qk_rope_head_dim));
    head_values_ = arena.take_rows(max_tokens, config.query_heads * latent->value_width);
  }
}

void AttentionBlock::set_positions(std::span<const RopePosition> positions) {
  for (size_t rope = 0; rope < angles_.size(); ++rope) {
    const size_t stride = angles_[rope].stride;
    std::vector<float> angles(positions.size() * stride);
    for (size_t row = 0; row < positions.size(); ++row)
      pass_.decoder.config().ropes[rope].angles_at(positions[row], &angles[row * stride]);
    pass_.backend.write(std::as_bytes(std::span(angles)), angles_[rope].buffer);
  }
}

void AttentionBlock::rotate(Rows rows, const Rotation& rotation) const {
  if (angles_.empty()) return;
  pass_.backend.rotate(rows, rotation,
                       angles_[pass_.decoder.config().layers[pass_.step.layer].rope].first(rows.count));
}

void AttentionBlock::make_heads(Rows in) {
  const Rows queries = queries_.first(in.count);
  const Rows keys = keys_.first(in.count);
  pass_.project(
      in, {{&weights().query, queries}, {&weights().key, keys}, {&weights().value, values_.first(in.count)}});
  if (!weights().query_norm.empty()) {
    pass_.backend.normalize(queries, weights().query_norm, queries);
    pass_.backend.normalize(keys, weights().key_norm, keys);
  }
  for (const Rows& rows : {queries, keys}) rotate(rows, {pass_.decoder.config().head_dim});
}

void AttentionBlock::make_latent(Rows in, const LatentShape& shape) {
  const LatentWeights& latent = weights().latent;
  const Rows keys = keys_.first(in.count);
  const Rows head_queries = head_queries_.first(in.count);
  if (shape.query_rank == 0) {
    pass_.project(in, {{&latent.down, keys}, {&weights().query, head_queries}});
  } else {
    const Rows compressed = query_latents_.first(in.count);
    pass_.project(in, {{&latent.query_down, compressed}, {&latent.down, keys}});
    pass_.backend.normalize(compressed, latent.query_norm, compressed);
    pass_.project(compressed, {{&weights().query, head_queries}});
  }
  pass_.backend.normalize(keys.columns(0, shape.rank), latent.norm, keys.columns(0, shape.rank));

  const Rows queries = queries_.first(in.count);
  project_heads(head_queries, latent.key_up, queries);
  std::vector<uint32_t> all(in.count);
  std::iota(all.begin(), all.end(), 0);
  for (size_t end = 1; end <= latent.key_up.size(); ++end) {
    const auto turned_part = [&](Rows rows, size_t head_dim) {
      return rows.columns(end * head_dim - shape.qk_rope_head_dim, shape.qk_rope_head_dim);
    };
    pass_.backend.gather(turned_part(head_queries, shape.qk_nope_head_dim + shape.qk_rope_head_dim), all,
                         turned_part(queries, keys.width));
  }
  for (const Rows& rows : {queries, keys}) rotate(rows, {keys.width, shape.rank, shape.interleaved});
}

void AttentionBlock::project_heads(Rows in, std::span<const Linear> linears, Rows out) const {
  std::vector<Projection> projections;
  std::vector<ProjectionGroup> groups;
  projections.reserve(linears.size());
  for (size_t head = 0; head < linears.size(); ++head) {
    const Matrix& matrix = linears[head].matrix;
    projections.push_back({&linears[head], out.columns(head * out.width / linears.size(), matrix.rows)});
    groups.push_back(
        {in.columns(head * in.width / linears.size(), matrix.columns), {&projections.back(), 1}});
  }
  pass_.project(groups);
}

void AttentionBlock::project() {
  const Rows in = pass_.normalized(weights().norm);
  const auto& latent = pass_.decoder.config().latent;
  latent ? make_latent(in, *latent) : make_heads(in);
}

void AttentionBlock::keep(std::span<const uint32_t> rows) {
  pass_.backend.gather(queries_, rows, queries_.first(rows.size()));
}

void AttentionBlock::attend(std::span<const KvSpan> spans) {
  const DecoderConfig& config = pass_.decoder.config();
  const LayerConfig& layer = config.layers[pass_.step.layer];
  Rows result = attended_.first(pass_.rows);
  pass_.backend.attend(queries_.first(pass_.rows),
                       {pass_.decoder.kv_layout(), config.query_heads, layer.attention_scale, layer.window},
                       spans, result);
  if (config.latent) {
    project_heads(result, weights().latent.value_up, head_values_.first(pass_.rows));
    result = head_values_.first(pass_.rows);
  }
  pass_.finish_block(result, weights().out, weights().out_norm);
}

}  // namespace zubda
