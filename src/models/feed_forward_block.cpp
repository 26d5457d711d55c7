#include "models/feed_forward_block.h"

#include <algorithm>

namespace zubda {

FeedForwardBlock::FeedForwardBlock(const PassState& pass, Arena& arena, size_t max_tokens) : pass_(pass) {
  const DecoderConfig& config = pass.decoder.config();
  const bool all_experts = std::ranges::all_of(config.layers, &LayerConfig::has_experts);
  expanded_ =
      arena.take_rows(max_tokens, std::max(all_experts ? 0 : config.mlp_width, config.shared_expert_width));
  router_logits_ = arena.take_rows(max_tokens, config.routing.experts);
  slot_expanded_ = arena.take_rows(max_tokens * config.routing.chosen, config.expert_width);
  slot_results_ = arena.take_rows(max_tokens * config.routing.chosen, config.hidden);
}

Projection FeedForwardBlock::expansion(const Mlp& mlp, Rows out) const {
  const bool gated = !mlp.gate.empty();
  return {.linear = gated ? &mlp.gate : &mlp.up,
          .out = out,
          .activation = pass_.decoder.config().activation,
          .factor = gated ? &mlp.up : nullptr};
}

void FeedForwardBlock::run_mlp() {
  const Mlp& mlp = weights().dense;
  const Rows expanded = expanded_.first(pass_.rows).columns(0, mlp.up.matrix.rows);
  pass_.project(pass_.normalized(weights().norm), {expansion(mlp, expanded)});
  pass_.finish_block(expanded, mlp.down, weights().out_norm);
}

void FeedForwardBlock::route() {
  const Rows logits = router_logits_.first(pass_.rows);
  pass_.project(pass_.normalized(weights().norm), {{&weights().router, logits}});
  std::vector<float> values(logits.buffer.bytes / sizeof(float));
  pass_.backend.read(logits.buffer, std::as_writable_bytes(std::span(values)));
  assignment_.choose(pass_.decoder.config().routing, values, logits.stride, weights().choice_bias);
  pass_.observer->on_routing(pass_.step.layer, assignment_);
  for (size_t expert = 0; expert < assignment_.experts(); ++expert) {
    if (!assignment_.tokens_of(expert).empty()) announce(weights().experts[expert].linears());
  }
}

void FeedForwardBlock::run_experts() {
  const Rows in = pass_.scratch.first(pass_.rows);  // As route() left it.
  const Rows residual = pass_.residual.first(pass_.rows);
  const float scale = pass_.decoder.config().residual_scale;
  std::vector<Projection> projections;
  projections.reserve(2 * (assignment_.experts() + 1));
  std::vector<ProjectionGroup> expansions;
  std::vector<ProjectionGroup> contractions;
  const auto add = [&](const Mlp& mlp, std::span<const uint32_t> tokens, Rows expanded,
                       const Projection& down) {
    expansions.push_back({in, {&projections.emplace_back(expansion(mlp, expanded)), 1}, tokens});
    contractions.push_back({expanded, {&projections.emplace_back(down), 1}});
  };
  if (const Mlp& shared = weights().dense; !shared.up.empty()) {
    add(shared, {}, expanded_.first(pass_.rows).columns(0, shared.up.matrix.rows),
        {&shared.down, residual, true, scale});
  }
  for (size_t expert = 0; expert < assignment_.experts(); ++expert) {
    const std::span<const uint32_t> tokens = assignment_.tokens_of(expert);
    if (tokens.empty()) continue;
    const Mlp& mlp = weights().experts[expert];
    const size_t first = assignment_.first_slots[expert];
    add(mlp, tokens, slot_expanded_.slice(first, tokens.size()),
        {&mlp.down, slot_results_.slice(first, tokens.size())});
  }
  pass_.project(expansions);
  pass_.project(contractions);
  pass_.backend.add_weighted(slot_results_, assignment_.terms, scale, residual);
}

}  // namespace zubda
