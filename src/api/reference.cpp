#include "api/reference.h"

#include <algorithm>

#include "base/error.h"
#include "engine/token_meanings.h"

namespace zubda::api {

Reference load_reference(const std::string& name, ModelSetup& model, const OpenedModel& opened,
                         const Tokenizer& tokenizer, std::span<const TokenId> tokens) {
  model.keep_spare_bytes();
  model.engine.ram = memory_budget(model.engine.ram);
  ModelSetup original = model;
  original.engine.timeline = nullptr;
  original.engine.process_group = nullptr;
  original.engine.sequences = 1;
  if (original.engine.kv == KvType::kQ8) original.engine.kv = KvType::kF16;
  original.model = name;
  original.located.reset();
  original.engine.weights = WeightForm::kLossless;
  original.exact_requested = false;
  original.device = {};
  original.engine.device = nullptr;
  original.engine.vram.reset();
  original.engine.unified = false;
  const OpenedModel other = original.open();
  const size_t shared_ids = std::min(
      require_same_meanings(*opened.source, *other.source, "--reference " + name).value_or(tokenizer.size()),
      other.config.vocabulary);
  if (const TokenId last = std::ranges::max(tokens); static_cast<size_t>(last) >= shared_ids)
    fail("the text has the token {}, which --reference {} lacks; take it out of the text",
         quote(tokenizer.decode({&last, 1}, false)), name);
  // Each model gets half of what is free, or what it needs, or what the other does not.
  const auto [least, most] = model.engine_bytes(opened);
  const auto [other_least, other_most] = original.engine_bytes(other);
  const auto left_by = [&](uint64_t bytes) {
    return *model.engine.ram - std::min(*model.engine.ram, *model.engine.other_bytes + bytes);
  };
  const uint64_t share =
      std::max(least, std::min({most, left_by(other_least), std::max(left_by(0) / 2, left_by(other_most))}));
  *original.engine.other_bytes += share;
  auto reference = std::make_unique<Engine>(other.tensors, other.config, original.engine);
  original.note_choices(*reference, other);
  model.engine.other_bytes = reference->plan().peak_bytes() - share;
  return {std::move(reference), shared_ids};
}

}  // namespace zubda::api
