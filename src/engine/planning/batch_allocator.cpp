#include "engine/planning/batch_allocator.h"

#include "base/resources.h"

namespace zubda {

std::vector<BatchEntry> first_batch(std::span<const BatchEntry> waiting, size_t tokens) {
  std::vector<BatchEntry> entries;
  for (size_t i = 0; i < waiting.size() && tokens != 0; ++i) {
    const size_t count = std::min(tokens, waiting[i].tokens.size());
    const size_t later = waiting[i].tokens.size() - count;
    BatchEntry& entry = entries.emplace_back(waiting[i]);
    entry.tokens = entry.tokens.first(count);
    entry.logit_count = std::max(entry.logit_count, later) - later;
    tokens -= count;
  }
  return entries;
}

BatchAllocator::BatchAllocator(ModelInstance& model, const MemoryEstimator& estimator, const MemoryPlan& plan)
    : model_(model),
      estimator_(estimator),
      plan_(plan),
      standing_(*this, plan.standing_tokens, plan.standing_logits) {}

uint64_t BatchAllocator::extra_bytes(size_t batch, size_t logits) const {
  if (batch <= plan_.standing_tokens) return 0;
  return estimator_.pass(batch, logits) + estimator_.scratch(batch, plan_.context) -
         estimator_.scratch(plan_.standing_tokens, plan_.context);
}

BatchAllocator::Choice BatchAllocator::prepare(std::span<const BatchEntry> waiting) {
  size_t tokens = 0;
  size_t logits = 0;
  for (const BatchEntry& entry : waiting) {
    tokens += entry.tokens.size();
    logits += entry.logit_count;
  }
  logits = std::clamp<size_t>(logits, 1, std::min(plan_.batch, Pass::kHeadTokens));
  StatePool& pool = model_.decoder.state_pool();
  if (plan_.streams) pool.release_if_unused();
  const auto state_after = [&](size_t batch) {
    StateBytes bytes = pool.in_use();
    for (const BatchEntry& entry : first_batch(waiting, batch)) {
      for (const auto& layer : *entry.state) bytes += layer->bytes_to_extend(entry.tokens.size());
    }
    return pool.grown(bytes);
  };
  const size_t batch =
      largest_that_fits(plan_.standing_tokens, std::min(tokens, plan_.batch), [&](size_t count) {
        return pool.footprint(state_after(count)) + extra_bytes(count, logits) <= plan_.room_bytes;
      });
  const uint64_t extra = extra_bytes(batch, logits);
  // That is a bound, and a sliding window may need less, so it gets whatever part of it fits.
  const StateBytes wanted = state_after(batch);
  const StateBytes state =
      pool.grown(wanted, largest_that_fits(0, pool.page_count(wanted), [&](size_t pages) {
                   return pool.footprint(pool.grown(wanted, pages)) + extra <= plan_.room_bytes;
                 }));
  if (larger_ && (larger_->tokens != batch || larger_->logits != logits)) {
    larger_.reset();
    model_.backend->release_scratch();
    release_freed_memory();
  }
  // The KV cache's records are too small to move weights for, page by page.
  model_.weights.lend_room(VirtualMemory::footprint(pool.footprint(state) + extra));
  pool.limit_to(state);
  if (extra == 0) return {*standing_.pass, batch};
  if (!larger_) larger_.emplace(*this, batch, logits);
  return {*larger_->pass, batch};
}

}  // namespace zubda
