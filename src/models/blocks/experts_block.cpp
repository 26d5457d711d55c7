#include "models/blocks/experts_block.h"

#include <algorithm>
#include <cmath>

#include "models/blocks/expert_reader.h"
#include "models/blocks/mlp_groups.h"

namespace zubda {

std::unique_ptr<Block> experts_block(LayerReader& reader) { return std::make_unique<ExpertsBlock>(reader); }

ExpertsBlock::ExpertsBlock(LayerReader& reader)
    : Block(reader.layer),
      config_(reader.config),
      norm_(reader.norm(config_.names.mlp_norm, config_.hidden)),
      out_norm_(reader.output_norm(config_.names.mlp_out_norm)),
      sum_width_(config_.expert_latent_width != 0 ? config_.expert_latent_width : out_norm_.width) {
  const TensorNames& names = config_.names;
  const size_t hidden = config_.hidden;
  if (sum_width_ != 0) zeros_ = reader.loader.upload(std::vector<float>(sum_width_));
  read_router(reader);
  if (!names.experts_norm.empty()) {
    shared_norm_ = std::exchange(norm_, reader.norm(names.experts_norm, hidden));
    shared_out_norm_ = reader.norm(names.shared_out_norm, hidden);
    experts_out_norm_ = reader.norm(names.experts_out_norm, hidden);
  }
  if (!names.shared_gate.empty())
    shared_gate_ = reader.linear(names.shared_gate, 1, hidden, false, Care::kExact);
  if (config_.expert_latent_width != 0) {
    shared_norm_ = norm_;
    latent_in_ = reader.linear(names.experts_in, sum_width_, hidden, config_.mlp_bias);
    latent_out_ = reader.linear(names.experts_out, hidden, sum_width_, config_.mlp_bias);
  }
  if (config_.shared_expert_width != 0)
    shared_ = reader.mlp(names.shared_experts,
                         config_.layers[layer].mlp_width.value_or(config_.shared_expert_width));
  experts_ = read_layer_experts(reader);
}

void ExpertsBlock::read_router(LayerReader& reader) {
  const TensorNames& names = config_.names;
  const size_t count = config_.routing.experts;
  const std::string_view name =
      reader.spelling(names.routers, [&](auto each) { return reader.weight_of(each); });
  router_.matrix =
      reader.loader.matrix(reader.loader.view(reader.weight_of(name), count, config_.hidden), Care::kExact);
  if (config_.router_bias) router_.bias = reader.vector(fmt::format("{}.bias", name), count);
  choice_bias_ = reader.vector(names.choice_bias, count);
  if (names.router_gain.empty()) return;
  std::vector<float> gain = reader.values(names.router_gain, config_.hidden);
  for (float& value : gain) value /= std::sqrt(static_cast<float>(config_.hidden));
  router_norm_ = {reader.loader.upload(gain), {}, config_.hidden, config_.norm_epsilon};
}

std::vector<MatrixGroup> ExpertsBlock::matrices() const {
  std::vector<MatrixGroup> groups;
  add_group(groups, {{{&router_.matrix, 1}, {&shared_gate_.matrix, 1}}, MatrixGroup::Input::kRouter});
  add_group(groups, {{{&latent_in_.matrix, 4}}});
  add_groups(groups, shared_);
  for (const Mlp& expert : experts_)
    add_groups(groups, expert,
               static_cast<double>(config_.routing.experts_per_token) / static_cast<double>(experts_.size()));
  add_group(groups, {{{&latent_out_.matrix, 4}}});
  return groups;
}

ExpertsBlock::Buffers ExpertsBlock::take_buffers(Room& room) const {
  const size_t slots = config_.routing.experts_per_token;
  return {room.take(config_.hidden),
          room.take(experts_.size()),
          room.take_bytes(slots * sizeof(WeightedRow)),
          room.take(shared_norm_.width),
          room.take(shared_gate_.matrix.rows),
          room.take(shared_.down.matrix.columns),
          room.take(config_.expert_width, slots),
          room.take(config_.hidden, slots),
          room.take(sum_width_)};
}

ExpertsBlock::Buffers ExpertsBlock::buffers_of(const PassState& pass) const {
  Room room(pass);
  return take_buffers(room);
}

size_t ExpertsBlock::room_bytes(size_t tokens) const {
  return Room::bytes_for(tokens, [&](Room& room) { take_buffers(room); });
}

void ExpertsBlock::widen(Workload& workload) const {
  workload.widest_grouped_input = std::max(
      {workload.widest_grouped_input, config_.hidden, config_.expert_width, shared_.down.matrix.columns});
  workload.experts_per_token = config_.routing.experts_per_token;
}

void ExpertsBlock::rank(const PassState& pass, Rows in) const {
  const Buffers buffers = buffers_of(pass);
  pass.project(in, {{&router_, buffers.router_logits}});
  pass.backend.route(buffers.router_logits, config_.routing, choice_bias_, buffers.choices);
}

void ExpertsBlock::score(const PassState& pass) const {
  const Buffers buffers = buffers_of(pass);
  const Rows residual = pass.residual.first(pass.rows);
  const Rows in = pass.normalized(norm_);
  if (!router_norm_.empty()) pass.backend.normalize(residual, router_norm_, buffers.router_input);
  rank(pass, router_norm_.empty() ? in : buffers.router_input);
  if (!shared_gate_.empty()) pass.project(in, {{&shared_gate_, buffers.shared_gate}});
  if (!shared_norm_.empty()) pass.backend.normalize(residual, shared_norm_, buffers.shared_input);
  if (!latent_in_.empty()) pass.project(buffers.shared_input, {{&latent_in_, in.columns(0, sum_width_)}});
}

std::vector<WeightedRow> ExpertsBlock::read_choices(const PassState& pass) const {
  std::vector<WeightedRow> choices(pass.rows * config_.routing.experts_per_token);
  pass.backend.read(buffers_of(pass).choices, std::as_writable_bytes(std::span(choices)));
  return choices;
}

std::vector<WeightedRow> ExpertsBlock::choose(const PassState& pass) const {
  score(pass);
  return read_choices(pass);
}

void ExpertsBlock::finish(const PassState& pass, std::span<const KvSpan> /*spans*/) const {
  score(pass);
  const bool watched = pass.observer->wants_choices();
  if (!watched && shared_norm_.empty() &&
      pass.backend.can_mix(experts_, pass.rows)) {  // The choices stay on the back end.
    pass.observer->on_part_done("route");
    const Buffers buffers = buffers_of(pass);
    const auto [sum, scale] = sum_of(pass);
    run_shared_experts(pass);
    pass.backend.mix({experts_, config_.activation, buffers.choices, pass.scratch.first(pass.rows),
                      buffers.slot_expanded, buffers.slot_results, sum, scale});
    return end_sum(pass);
  }
  std::vector<WeightedRow> choices = read_choices(pass);
  if (watched) pass.observer->on_choices(layer, 0, choices);
  Assignment assignment;
  assignment.sort(config_.routing, std::move(choices));
  pass.observer->on_routing(layer, assignment);

  // Those at hand are computed while the others are fetched.
  std::vector<size_t> at_hand;
  std::vector<size_t> missing;
  for (size_t expert = 0; expert < experts_.size(); ++expert) {
    if (!assignment.tokens_of(expert).empty())
      (experts_[expert].is_at_hand() ? at_hand : missing).push_back(expert);
  }
  std::vector<Use> uses;
  for (const auto* chosen : {&at_hand, &missing}) {
    for (const auto half : {&Mlp::expansion_use, &Mlp::contraction_use}) {
      for (const size_t expert : *chosen)
        uses.push_back((experts_[expert].*half)(assignment.tokens_of(expert).size()));
    }
  }
  pass.weight_source().prefetch(uses);
  if (pass.weight_source().wants_guesses()) guess_next_experts(pass);
  pass.observer->on_part_done("route");

  run_together(pass, assignment, at_hand, true);
  run_together(pass, assignment, missing, false);
  add_results(pass, assignment.terms);
}

// The next layer's router, on the stream as it is now, mostly chooses what it will choose then.
void ExpertsBlock::guess_next_experts(const PassState& pass) const {
  const ExpertsBlock* next = pass.decoder.experts_of(layer + 1);
  if (next == nullptr || !pass.weight_source().is_pinned(next->router_.matrix)) return;
  const Norm& norm = next->router_norm_.empty() ? next->norm_ : next->router_norm_;
  const Rows in = norm.empty() ? pass.scratch.first(pass.rows) : buffers_of(pass).router_input;
  if (!norm.empty()) pass.backend.normalize(pass.residual.first(pass.rows), norm, in);
  next->rank(pass, in);
  std::vector<WeightedRow> choices = next->read_choices(pass);
  std::ranges::stable_sort(choices, std::greater(), &WeightedRow::weight);
  std::vector<Use> uses;
  for (const WeightedRow& choice : choices)
    uses.insert(uses.end(),
                {next->experts_[choice.row].expansion_use(1), next->experts_[choice.row].contraction_use(1)});
  pass.weight_source().guess(uses);
}

std::pair<Rows, float> ExpertsBlock::sum_of(const PassState& pass) const {
  if (sum_width_ == 0) return {pass.residual.first(pass.rows), config_.residual_scale};
  return {buffers_of(pass).sum, 1};
}

void ExpertsBlock::run_together(const PassState& pass, const Assignment& assignment,
                                std::span<const size_t> experts, bool is_first) const {
  const Buffers buffers = buffers_of(pass);
  const Rows in = pass.scratch.first(pass.rows);  // As score() left it.
  const auto [sum, scale] = sum_of(pass);
  if (is_first && sum_width_ != 0)
    pass.backend.gather({zeros_, 1, sum_width_}, std::vector<uint32_t>(pass.rows), sum);
  MlpGroups groups(config_.activation, experts.size() + 1);
  if (is_first && !shared_.up.empty()) {
    const Projection down = !shared_out_norm_.empty() ? Projection{&shared_.down, buffers.shared_input}
                            : latent_out_.empty()
                                ? Projection{&shared_.down, sum, true, scale}
                                : Projection{&shared_.down, pass.residual.first(pass.rows), true};
    groups.add(shared_, shared_norm_.empty() ? in : buffers.shared_input, {}, buffers.shared_expanded, down);
  }
  for (const size_t expert : experts) {
    const std::span<const uint32_t> tokens = assignment.tokens_of(expert);
    const size_t first = assignment.first_slots[expert];
    groups.add(experts_[expert], in, tokens, buffers.slot_expanded.slice(first, tokens.size()),
               experts_[expert].contraction(buffers.slot_results.slice(first, tokens.size())));
  }
  pass.backend.project(groups.expansions);
  if (is_first && !shared_gate_.empty())
    pass.backend.gate(Activation::kSigmoid, buffers.shared_gate, buffers.shared_expanded);
  pass.backend.project(groups.contractions);
}

void ExpertsBlock::add_results(const PassState& pass, std::span<const WeightedRow> terms) const {
  const auto [sum, scale] = sum_of(pass);
  pass.backend.add_weighted(results(pass).columns(0, sum.width), terms, scale, sum);
  end_sum(pass);
}

void ExpertsBlock::end_sum(const PassState& pass) const {
  const Buffers buffers = buffers_of(pass);
  if (!latent_out_.empty()) return pass.add_to_residual(buffers.sum, latent_out_, {});
  if (!experts_out_norm_.empty()) {
    pass.backend.normalize(buffers.sum, experts_out_norm_, buffers.sum);
    pass.backend.normalize(buffers.shared_input, shared_out_norm_, buffers.shared_input);
    pass.backend.add(buffers.shared_input, buffers.sum);
  }
  if (!out_norm_.empty()) pass.add_normalized(buffers.sum, out_norm_);
}

}  // namespace zubda
