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

  WeightSource& source = pass_.weight_source();
  at_hand_.clear();
  missing_.clear();
  for (size_t expert = 0; expert < assignment_.experts(); ++expert) {
    if (assignment_.tokens_of(expert).empty()) continue;
    const auto is_here = [&](const Linear* linear) { return source.is_at_hand(linear->matrix); };
    (std::ranges::all_of(weights().experts[expert].linears(), is_here) ? at_hand_ : missing_)
        .push_back(expert);
  }
  std::vector<Use> uses;
  for (const auto* experts : {&at_hand_, &missing_}) {
    for (const auto half : {&Mlp::expansion, &Mlp::contraction}) {
      for (const size_t expert : *experts)
        uses.push_back((weights().experts[expert].*half)(assignment_.tokens_of(expert).size()));
    }
  }
  source.announce(uses);
}

void FeedForwardBlock::run_experts() {
  run_together(at_hand_, true);
  run_together(missing_, false);
  pass_.backend.add_weighted(slot_results_, assignment_.terms, pass_.decoder.config().residual_scale,
                             pass_.residual.first(pass_.rows));
}

void FeedForwardBlock::run_together(std::span<const size_t> experts, bool with_shared) {
  const Rows in = pass_.scratch.first(pass_.rows);  // As route() left it.
  const Rows residual = pass_.residual.first(pass_.rows);
  const float scale = pass_.decoder.config().residual_scale;
  std::vector<Projection> projections;
  projections.reserve(2 * (experts.size() + 1));
  std::vector<ProjectionGroup> expansions;
  std::vector<ProjectionGroup> contractions;
  const auto add = [&](const Mlp& mlp, std::span<const uint32_t> tokens, Rows expanded,
                       const Projection& down) {
    expansions.push_back({in, {&projections.emplace_back(expansion(mlp, expanded)), 1}, tokens});
    contractions.push_back({expanded, {&projections.emplace_back(down), 1}});
  };
  if (const Mlp& shared = weights().dense; with_shared && !shared.up.empty()) {
    add(shared, {}, expanded_.first(pass_.rows).columns(0, shared.up.matrix.rows),
        {&shared.down, residual, true, scale});
  }
  for (const size_t expert : experts) {
    const std::span<const uint32_t> tokens = assignment_.tokens_of(expert);
    const Mlp& mlp = weights().experts[expert];
    const size_t first = assignment_.first_slots[expert];
    add(mlp, tokens, slot_expanded_.slice(first, tokens.size()),
        {&mlp.down, slot_results_.slice(first, tokens.size())});
  }
  pass_.project(expansions);
  pass_.project(contractions);
}

}  // namespace zubda
