#pragma once

#include <string>
#include <vector>

#include "engine/generate/speculation.h"

namespace zubda {

struct Generation {
  std::string text;             ///< Without any stop string.
  std::vector<TokenId> tokens;  ///< Without the end token.
  Finish finish = Finish::kMaxTokens;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  ///< Of the prompt, those that the sequence already held.
  double prefill_seconds = 0;
  size_t decode_steps = 0;    ///< The tokens chosen after the first, an end token included.
  size_t guessed_tokens = 0;  ///< Those of them that speculation saved a pass for.
  double decode_seconds = 0;
  Traffic prefill_traffic;
  Traffic decode_traffic;
  Usage usage;  ///< If there is a meter.
};

/// An error unless the prompt has tokens, and no more than the context holds.
void check_prompt_length(size_t tokens, size_t context, size_t model_limit);

/// Answers `prompt`, reusing as much of it as `sequence` already holds. `on_text` gets whole UTF-8
/// characters. Ctrl-C ends the answer, and leaves the sequence usable.
Generation generate(Engine& engine, Sequence& sequence, const Tokenizer& tokenizer,
                    std::span<const TokenId> prompt, const GenerationOptions& options,
                    FunctionRef<void(std::string_view)> on_text, Speculator* speculator = nullptr);

}  // namespace zubda
