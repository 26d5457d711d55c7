#include "parallel/balance/schedule.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace zubda::parallel {

void Balancing::check() const {
  if (!is_workable()) {
    fail_usage("--balance maxutil tries every subset, so it takes at most {} --micro-batches; lower that",
               kMaxSearchedMicroBatches);
  }
}

size_t Balancing::count_for(size_t tokens, const Routing& routing, size_t ranks) const {
  if (micro_batches || strategy != Strategy::kAuto)
    return std::min(tokens, micro_batches.value_or(kDefaultMicroBatches));
  // Few ranks are less uneven, so they have less to gain from small products.
  const size_t worthwhile = std::min<size_t>(2 * ranks, 16);
  return std::clamp<size_t>(tokens * routing.experts_per_token / routing.experts / least_expert_tokens, 1,
                            worthwhile);
}

std::vector<Cut> cut_batch(std::span<const size_t> lengths, size_t count) {
  std::vector<size_t> starts = {0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts));
  std::vector<Cut> cuts;
  for (size_t i = 0; i < count; ++i) {
    const size_t first = starts.back() * i / count;
    cuts.push_back(
        {first, starts.back() * (i + 1) / count - first, !std::ranges::binary_search(starts, first)});
  }
  return cuts;
}

Schedule::Schedule(const Balancing& balancing, std::span<const Cut> cuts, size_t layers)
    : balancing_(balancing), layers_(layers) {
  for (const Cut& cut : cuts) members_.push_back({cut.continues});
}

std::vector<size_t> Schedule::take_movers() {
  std::vector<size_t> movers;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    const auto has_keys = [&](const Member& before) {
      return before.state.layer + (before.arrived ? 1 : 0) > member.state.layer;
    };
    if (member.arrived || (member.continues && !has_keys(members_[i - 1]))) continue;
    member.arrived = true;
    movers.push_back(i);
  }
  return movers;
}

std::vector<size_t> Schedule::take_step(Tally& tally) {
  std::vector<size_t> numbers;
  std::vector<Ready> ready;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (!members_[i].arrived || has_ended(i)) continue;
    numbers.push_back(i);
    ready.push_back(members_[i].state);
    ++members_[i].state.waited;
  }
  if (ready.empty()) return {};
  std::vector<size_t> step;
  Load sum(tally.busy.size());
  for (const size_t place : choose_step(balancing_.strategy, ready, balancing_.minimum)) {
    std::ranges::transform(sum, ready[place].load, sum.begin(), std::plus());
    Member& member = members_[step.emplace_back(numbers[place])];
    member = {member.continues, false, {{}, member.state.layer + 1}};
  }
  tally.add_step(sum);
  return step;
}

}  // namespace zubda::parallel
