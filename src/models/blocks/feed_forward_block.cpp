#include "models/blocks/feed_forward_block.h"

#include <algorithm>

#include "models/blocks/mlp_groups.h"

namespace zubda {

FeedForwardBlock::FeedForwardBlock(const PassState& pass, Arena& arena, size_t max_tokens, Experts experts)
    : pass_(pass) {
  const DecoderConfig& config = pass.decoder.config();
  const bool all_experts = std::ranges::all_of(config.layers, &LayerConfig::has_experts);
  expanded_ =
      arena.take_rows(max_tokens, std::max(all_experts ? 0 : config.mlp_width, config.shared_expert_width));
  router_logits_ = arena.take_rows(max_tokens, config.routing.experts);
  choices_ = arena.take(max_tokens * config.routing.experts_per_token * sizeof(WeightedRow));
  if (experts == Experts::kHere)
    slot_expanded_ = arena.take_rows(max_tokens * config.routing.experts_per_token, config.expert_width);
  slot_results_ = arena.take_rows(max_tokens * config.routing.experts_per_token, config.hidden);
}

void FeedForwardBlock::run_mlp() {
  const Mlp& mlp = weights().dense;
  const Rows expanded = expanded_.first(pass_.rows).columns(0, mlp.up.matrix.rows);
  pass_.project(pass_.normalized(weights().norm), {mlp.expansion(config().activation, expanded)});
  pass_.finish_block(expanded, mlp.down, weights().out_norm);
}

void FeedForwardBlock::score() {
  const Rows logits = router_logits_.first(pass_.rows);
  pass_.project(pass_.normalized(weights().norm), {{&weights().router, logits}});
  pass_.backend.route(logits, config().routing, weights().choice_bias, choices_);
}

std::vector<WeightedRow> FeedForwardBlock::read_choices() const {
  std::vector<WeightedRow> choices(pass_.rows * config().routing.experts_per_token);
  pass_.backend.read(choices_, std::as_writable_bytes(std::span(choices)));
  return choices;
}

std::vector<WeightedRow> FeedForwardBlock::choose() {
  score();
  return read_choices();
}

void FeedForwardBlock::add_results(std::span<const WeightedRow> terms) {
  pass_.backend.add_weighted(slot_results_, terms, config().residual_scale, pass_.residual.first(pass_.rows));
}

void FeedForwardBlock::route() {
  score();
  const bool watched = pass_.observer->wants_choices();
  mixes_ = !watched && pass_.backend.can_mix(weights().experts, pass_.rows);
  if (mixes_) return;
  std::vector<WeightedRow> choices = read_choices();
  if (watched) pass_.observer->on_choices(pass_.step.layer, 0, choices);
  assignment_.sort(config().routing, std::move(choices));
  pass_.observer->on_routing(pass_.step.layer, assignment_);

  at_hand_.clear();
  missing_.clear();
  for (size_t expert = 0; expert < assignment_.experts(); ++expert) {
    if (assignment_.tokens_of(expert).empty()) continue;
    (weights().experts[expert].is_at_hand() ? at_hand_ : missing_).push_back(expert);
  }
  std::vector<Use> uses;
  for (const auto* experts : {&at_hand_, &missing_}) {
    for (const auto half : {&Mlp::expansion_use, &Mlp::contraction_use}) {
      for (const size_t expert : *experts)
        uses.push_back((weights().experts[expert].*half)(assignment_.tokens_of(expert).size()));
    }
  }
  pass_.weight_source().prefetch(uses);
  if (pass_.weight_source().wants_guesses()) guess_next_experts();
}

// The next layer's router, on the stream as it is now, mostly chooses what it will choose then.
void FeedForwardBlock::guess_next_experts() {
  const size_t layer = pass_.step.layer + 1;
  if (layer == config().layers.size() || !config().layers[layer].has_experts) return;
  const FeedForwardWeights& next = pass_.decoder.weights().layers[layer].feed_forward;
  if (!pass_.weight_source().is_pinned(next.router.matrix)) return;
  const Rows logits = router_logits_.first(pass_.rows);
  const Projection scores = {&next.router, logits};
  const ProjectionGroup group = {pass_.normalized(next.norm), {&scores, 1}};
  pass_.backend.project({&group, 1});
  pass_.backend.route(logits, config().routing, next.choice_bias, choices_);
  std::vector<WeightedRow> choices = read_choices();
  std::ranges::stable_sort(choices, std::greater(), &WeightedRow::weight);
  std::vector<Use> uses;
  for (const WeightedRow& choice : choices)
    uses.insert(uses.end(),
                {next.experts[choice.row].expansion_use(1), next.experts[choice.row].contraction_use(1)});
  pass_.weight_source().guess(uses);
  pass_.normalized(weights().norm);  // As run_experts() needs it.
}

void FeedForwardBlock::run_experts() {
  const Rows residual = pass_.residual.first(pass_.rows);
  if (mixes_) {
    const size_t slots = pass_.rows * config().routing.experts_per_token;
    run_together({}, true);
    return pass_.backend.mix({weights().experts, config().activation, choices_,
                              pass_.scratch.first(pass_.rows), slot_expanded_.first(slots),
                              slot_results_.first(slots), residual, config().residual_scale});
  }
  run_together(at_hand_, true);
  run_together(missing_, false);
  add_results(assignment_.terms);
}

void FeedForwardBlock::run_together(std::span<const size_t> experts, bool with_shared) {
  const Rows in = pass_.scratch.first(pass_.rows);  // As route() left it.
  const Rows residual = pass_.residual.first(pass_.rows);
  const float scale = config().residual_scale;
  MlpGroups groups(config().activation, experts.size() + 1);
  if (const Mlp& shared = weights().dense; with_shared && !shared.up.empty()) {
    groups.add(shared, in, {}, expanded_.first(pass_.rows).columns(0, shared.up.matrix.rows),
               {&shared.down, residual, true, scale});
  }
  for (const size_t expert : experts) {
    const std::span<const uint32_t> tokens = assignment_.tokens_of(expert);
    const Mlp& mlp = weights().experts[expert];
    const size_t first = assignment_.first_slots[expert];
    groups.add(mlp, in, tokens, slot_expanded_.slice(first, tokens.size()),
               {&mlp.down, slot_results_.slice(first, tokens.size())});
  }
  pass_.project(groups.expansions);
  pass_.project(groups.contractions);
}

}  // namespace zubda
