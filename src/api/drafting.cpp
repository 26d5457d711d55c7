#include "api/drafting.h"

#include "base/error.h"
#include "base/units.h"
#include "engine/token_meanings.h"

namespace zubda::api {
namespace {

/// A longer one would take its KV cache's room from the model's weights.
constexpr size_t kDraftContext = 2048;
constexpr size_t kDraftBatch = 96;

}  // namespace

void Drafting::load(ModelSetup& model, const OpenedModel& opened) {
  if (draft_name && refused) fail_usage("--draft is for speculation; leave it out, or --speculate off");
  if (draft_name) {
    ModelSetup draft;
    draft.model = *draft_name;
    const OpenedModel small = draft.open();
    require_same_meanings(*opened.source, *small.source, "--draft " + *draft_name);
    EngineOptions& own = model.engine;
    const uint64_t budget = memory_budget(own.ram);
    draft.engine = {
        .threads = own.threads,
        .context = std::min({kDraftContext, small.config.max_positions, context_for(opened.config, own)}),
        .batch = kDraftBatch,
        .isa = own.isa,
        .ram = budget,
        .other_bytes = own.other_bytes};
    const uint64_t bytes = draft.engine_bytes(small).second;
    const uint64_t needed = own.other_bytes.value_or(0) + bytes + model.engine_bytes(opened).first;
    if (needed > budget)
      fail(
          "--draft {} takes {}, and with the model that is too much for {}; give --ram {}M, or a smaller "
          "draft",
          *draft_name, format_bytes(bytes), format_bytes(budget), needed / 1'000'000 + 3);
    draft_ = std::make_unique<Engine>(small.tensors, small.config, draft.engine);
    own.ram = budget;
    own.other_bytes = own.other_bytes.value_or(0) + bytes;
  }
  if (!speculates && !draft_name) return;
  model.engine.step_rows = std::max(model.engine.step_rows, 1 + Pace::kMostGuesses);
  speculator_ = std::make_unique<Speculator>(draft_.get());
}

}  // namespace zubda::api
