#pragma once

#include <vector>

#include "base/json_field.h"
#include "engine/sampler.h"

namespace zubda {

/// Replaces those that `object` gives, under transformers' names.
void read_sampling_fields(const JsonField& object, SamplingOptions& sampling);

/// What a model's own files say about generating from it.
struct GenerationDefaults {
  static GenerationDefaults load(const Path& folder, const Tokenizer& tokenizer);

  /// From config.json, generation_config.json and tokenizer_config.json together.
  std::vector<TokenId> end_tokens;
  /// Whether the model asks to be sampled; otherwise the likeliest token is taken.
  bool samples = false;
  /// As they apply when sampling.
  SamplingOptions sampling = {.temperature = 1};
};

}  // namespace zubda
