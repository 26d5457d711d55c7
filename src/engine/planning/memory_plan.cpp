#include "engine/planning/memory_plan.h"

#include "base/error.h"
#include "base/units.h"

namespace zubda {

/// A context that was not asked for shrinks no further.
constexpr size_t kSmallestContext = 512;
/// A cgroup is also charged for page tables, of 1/512 of the memory, and for the kernel's other records.
constexpr uint64_t kKernelShare = 256;
/// Memory that is measured varies from run to run, so the minimum that is named leaves it some play.
constexpr uint64_t kProcessPlay = 1'000'000;
constexpr uint64_t kDriverPlay = 16'000'000;
/// Sequences that are only wished for leave most of the room to the weights.
constexpr size_t kWishedSequencesShare = 4;

std::unique_ptr<Planner> Planner::make(const ModelInstance& model, const EngineOptions& options) {
  std::unique_ptr<Planner> planner = model.device ? on_device(model, options) : on_host(model, options);
  if (options.sequences_may_shrink && options.sequences > 1) {
    const size_t room = planner->most_sequences(context_for(model.decoder.config(), options));
    planner->options_.sequences = std::clamp<size_t>(room / kWishedSequencesShare, 1, options.sequences);
  }
  return planner;
}

Planner::Planner(const ModelInstance& model, const EngineOptions& options)
    : model_(model),
      options_(options),
      estimator_(model, options),
      budget_bytes_(model.runtime.ram.capacity()),
      usable_bytes_(usable_part(budget_bytes_)) {
  if (options.batch > kMaxBatch) fail_usage("the batch must be at most {} tokens", kMaxBatch);
  if (options.sequences == 0 || options.sequences > kMaxSequences)
    fail_usage("there must be from 1 to {} sequences", kMaxSequences);
}

uint64_t Planner::usable_part(uint64_t budget) { return budget - budget / kKernelShare; }

uint64_t Planner::budget_for(uint64_t need) {
  return round_up(need + divide_up(need, kKernelShare - 1), 1'000'000);
}

size_t Planner::smallest_context() const {
  const size_t asked = context_for(model_.decoder.config(), options_);
  return options_.context != 0 ? asked : std::min(asked, std::max(kSmallestContext, options_.least_context));
}

uint64_t Planner::named_minimum_bytes(uint64_t at_least) const {
  const uint64_t play = model_.device ? kDriverPlay : model_.runtime.process_is_measured() ? kProcessPlay : 0;
  return std::max(round_up(at_least, 1'000'000), minimum_bytes()) + play;
}

void Planner::refuse_below(uint64_t minimum) const {
  if (budget_bytes_ >= std::max(round_up(minimum, 1'000'000), minimum_bytes())) return;
  minimum = named_minimum_bytes(minimum);
  fail(
      "{} of memory is too little: this needs at least {} (--ram {}M), for {} of {} tokens on {}; {}, or "
      "lower --context or --threads{}",
      format_bytes(budget_bytes_), format_bytes(minimum), minimum / 1'000'000,
      counted(options_.sequences, "sequence"), context_of_minimum(), counted(model_.pool.size(), "thread"),
      model_.runtime.ram.is_given() && minimum <= MemoryBudget::available_ram() ? "raise --ram"
                                                                                : "free some memory",
      !options_.pictures.empty() ? " or --image-tokens"
      : model_.device            ? " or --batch"
      : is_scaled(options_.kv)   ? ""
                                 : ", or add --kv q8");
}

size_t Planner::largest_context() const {
  return largest_that_fits(0, model_.decoder.config().max_positions,
                           [&](size_t context) { return can_hold(context, options_.sequences); });
}

size_t Planner::most_sequences(size_t context) const {
  return largest_that_fits(0, kMaxSequences, [&](size_t sequences) { return can_hold(context, sequences); });
}

}  // namespace zubda
