#pragma once

#include <vector>

#include "base/json_field.h"
#include "engine/generate/sampler.h"
#include "engine/generate/token_bans.h"

namespace zubda {

/// Replaces those that `object` gives, under transformers' names.
void read_sampling_fields(const JsonField& object, SamplingOptions& sampling);

/// What a model's own files say about generating from it. A setting that would change the result is either
/// here or refused.
struct GenerationDefaults {
  static GenerationDefaults load(const ModelSource& source, const Tokenizer& tokenizer);

  /// From config.json, generation_config.json and tokenizer_config.json together.
  std::vector<TokenId> end_tokens;
  /// Whether the model asks to be sampled; otherwise the likeliest token is taken.
  bool samples = false;
  /// As they apply when sampling.
  SamplingOptions sampling = {.temperature = 1};
  TokenBans bans;
  std::vector<std::string> stop_strings;
  size_t max_new_tokens = SIZE_MAX;
  size_t max_length = SIZE_MAX;
};

}  // namespace zubda
