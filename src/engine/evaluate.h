#pragma once

#include <optional>
#include <string>

#include "engine/engine.h"
#include "engine/quality.h"

namespace zubda {

/// The shortest chunk with a token to score.
constexpr size_t kMinEvaluationContext = 3;

/// How many chunks are worth running together.
inline size_t chunks_per_batch(size_t batch, size_t context) {
  return std::clamp<size_t>(batch / context, 1, kMaxSequences);
}

struct Evaluation {
  double perplexity = 0;
  double perplexity_error = 0;  ///< One standard error.
  size_t scored_tokens = 0;
  std::string logits_hash;    ///< XXH3-128 of every position's F32 logits.
  Quality against_reference;  ///< If there is one.
};

/// Cuts `tokens` into whole chunks of the engine's context and scores the second half of each, as
/// llama-perplexity does. It runs as many together as the engine has planned sequences. `beginning` replaces
/// each chunk's first token. `logits_file` gets [chunks][context][vocabulary] as .npy. Where the reference's
/// vocabulary is padded to another width, the two are compared on the first `shared_ids`.
Evaluation evaluate(Engine& engine, std::span<const TokenId> tokens, std::optional<TokenId> beginning,
                    AtomicFile* logits_file, Engine* reference = nullptr, size_t shared_ids = SIZE_MAX);

}  // namespace zubda
