#include "models/blocks/experts_block.h"

#include <algorithm>

#include "base/error.h"
#include "models/blocks/mlp_groups.h"

namespace zubda {
namespace {

std::string expert_name(const LayerReader& reader, std::string_view pattern, size_t number) {
  return reader.prefix + fmt::format(fmt::runtime(pattern), number);
}

}  // namespace

std::unique_ptr<Block> experts_block(LayerReader& reader) { return std::make_unique<ExpertsBlock>(reader); }

ExpertsBlock::ExpertsBlock(LayerReader& reader)
    : Block(reader.layer),
      config_(reader.config),
      norm_(reader.norm(config_.names.mlp_norm, config_.hidden)),
      out_norm_(reader.output_norm(config_.names.mlp_out_norm)) {
  WeightLoader& loader = reader.loader;
  const TensorNames& names = config_.names;
  const size_t count = config_.routing.experts;
  if (!out_norm_.empty()) zeros_ = loader.upload(std::vector<float>(config_.hidden));
  const auto weight_of = [&](std::string_view name) { return reader.weight_of(name); };
  router_.matrix = loader.matrix(
      loader.view(weight_of(reader.spelling(names.routers, weight_of)), count, config_.hidden), Care::kExact);
  if (!names.choice_bias.empty())
    choice_bias_ = loader.upload(loader.values(reader.prefix + std::string(names.choice_bias), count));
  if (config_.shared_expert_width != 0)
    shared_ = reader.mlp(names.shared_experts, config_.shared_expert_width);
  const ExpertNames& stored = reader.spelling(
      names.experts, [&](const ExpertNames& way) { return expert_name(reader, way.gate, 0); });
  for (size_t number = 0; number < count; ++number) experts_.push_back(read_expert(reader, stored, number));
}

Mlp ExpertsBlock::read_expert(LayerReader& reader, const ExpertNames& names, size_t number) const {
  WeightLoader& loader = reader.loader;
  const size_t width = config_.expert_width;
  const bool stacked = names.gate.find("{}") == std::string_view::npos;
  const bool fused = names.up.empty();
  const auto view = [&](std::string_view name, size_t rows, size_t columns) {
    return stacked ? loader.stacked_view(expert_name(reader, name, 0), config_.routing.experts, number, rows,
                                         columns)
                   : loader.view(expert_name(reader, name, number), rows, columns);
  };
  const MatrixView first = view(names.gate, fused ? 2 * width : width, config_.hidden);
  const MatrixView gate = fused ? first.slice(0, width) : first;
  const MatrixView up = fused ? first.slice(width, width) : view(names.up, width, config_.hidden);
  const MatrixView down = view(names.down, config_.hidden, width);
  if (const std::vector<bool>& absent = config_.layers[layer].absent_experts;
      !absent.empty() && absent[number]) {
    for (const MatrixView* part : {&gate, &up, &down}) {
      loader.pass_over(*part);
      reader.factor_of(*part);  // So that it counts as used.
    }
    return {};
  }
  const Care care = LayerReader::care_for(gate, up);
  const std::vector<Matrix> inner = fused ? reader.split(first, {width, width})
                                          : std::vector{reader.matrix(gate, care), reader.matrix(up, care)};
  return reader.checked({{inner[0], {}}, {inner[1], {}}, {reader.matrix(down), {}}});
}

std::vector<MatrixGroup> ExpertsBlock::matrices() const {
  std::vector<MatrixGroup> groups = {{{{&router_.matrix, 1}}, MatrixGroup::Input::kRouter}};
  add_groups(groups, shared_);
  for (const Mlp& expert : experts_)
    add_groups(groups, expert,
               static_cast<double>(config_.routing.experts_per_token) / static_cast<double>(experts_.size()));
  return groups;
}

ExpertsBlock::Buffers ExpertsBlock::take_buffers(Room& room) const {
  const size_t slots = config_.routing.experts_per_token;
  return {room.take(config_.shared_expert_width),
          room.take(experts_.size()),
          room.take(config_.expert_width, slots),
          room.take(config_.hidden, slots),
          room.take(out_norm_.width),
          room.take_bytes(slots * sizeof(WeightedRow))};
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
      {workload.widest_grouped_input, config_.hidden, config_.expert_width, config_.shared_expert_width});
  workload.experts_per_token = config_.routing.experts_per_token;
}

void ExpertsBlock::score(const PassState& pass) const {
  const Buffers buffers = buffers_of(pass);
  pass.project(pass.normalized(norm_), {{&router_, buffers.router_logits}});
  pass.backend.route(buffers.router_logits, config_.routing, choice_bias_, buffers.choices);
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
  if (!watched && pass.backend.can_mix(experts_, pass.rows)) {  // The choices stay on the back end.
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
  std::vector<WeightedRow> choices = next->choose(pass);
  std::ranges::stable_sort(choices, std::greater(), &WeightedRow::weight);
  std::vector<Use> uses;
  for (const WeightedRow& choice : choices)
    uses.insert(uses.end(),
                {next->experts_[choice.row].expansion_use(1), next->experts_[choice.row].contraction_use(1)});
  pass.weight_source().guess(uses);
  pass.normalized(norm_);  // As this block's experts need it.
}

std::pair<Rows, float> ExpertsBlock::sum_of(const PassState& pass) const {
  if (out_norm_.empty()) return {pass.residual.first(pass.rows), config_.residual_scale};
  return {buffers_of(pass).unnormalized, 1};
}

void ExpertsBlock::run_together(const PassState& pass, const Assignment& assignment,
                                std::span<const size_t> experts, bool is_first) const {
  const Buffers buffers = buffers_of(pass);
  const Rows in = pass.scratch.first(pass.rows);  // As score() left it.
  const auto [sum, scale] = sum_of(pass);
  if (is_first && !out_norm_.empty())
    pass.backend.gather({zeros_, 1, config_.hidden}, std::vector<uint32_t>(pass.rows), sum);
  MlpGroups groups(config_.activation, experts.size() + 1);
  if (is_first && !shared_.up.empty())
    groups.add(shared_, in, {}, buffers.shared_expanded, {&shared_.down, sum, true, scale});
  for (const size_t expert : experts) {
    const std::span<const uint32_t> tokens = assignment.tokens_of(expert);
    const size_t first = assignment.first_slots[expert];
    groups.add(experts_[expert], in, tokens, buffers.slot_expanded.slice(first, tokens.size()),
               {&experts_[expert].down, buffers.slot_results.slice(first, tokens.size())});
  }
  pass.backend.project(groups.expansions);
  pass.backend.project(groups.contractions);
}

void ExpertsBlock::add_results(const PassState& pass, std::span<const WeightedRow> terms) const {
  const auto [sum, scale] = sum_of(pass);
  pass.backend.add_weighted(results(pass), terms, scale, sum);
  end_sum(pass);
}

void ExpertsBlock::end_sum(const PassState& pass) const {
  if (!out_norm_.empty()) pass.add_normalized(sum_of(pass).first, out_norm_);
}

}  // namespace zubda
