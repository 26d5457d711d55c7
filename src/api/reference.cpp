#include "api/reference.h"

#include "base/error.h"

namespace zubda::api {

std::unique_ptr<Engine> load_reference(const std::string& name, ModelSetup& model,
                                       const OpenedModel& opened) {
  model.keep_spare_bytes();
  model.engine.ram = memory_budget(model.engine.ram);
  ModelSetup original = model;
  original.engine.timeline = nullptr;
  original.engine.team = nullptr;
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
  if (other.config.vocabulary != opened.config.vocabulary) {
    fail("--reference {} has a vocabulary of {}, not {}; give the model that this one was made from", name,
         other.config.vocabulary, opened.config.vocabulary);
  }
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
  return reference;
}

}  // namespace zubda::api
