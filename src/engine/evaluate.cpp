#include "engine/evaluate.h"

#include <xxhash.h>

#include <cmath>

#include "base/error.h"
#include "base/portable_math.h"
#include "base/progress.h"
#include "engine/logits.h"

namespace zubda {
namespace {

/// Version 1.0 of NumPy's format: magic, version, u16 length, then a dictionary padded to 64 bytes in all.
std::string npy_header(size_t chunks, size_t context, size_t vocabulary) {
  constexpr size_t kHeaderBytes = 128;
  constexpr size_t kPrefixBytes = 10;
  std::string header =
      std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(kHeaderBytes - kPrefixBytes) + '\0';
  header += fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}, {}), }}", chunks,
                        context, vocabulary);
  header.resize(kHeaderBytes - 1, ' ');
  return header + '\n';
}

}  // namespace

Evaluation evaluate(Engine& engine, std::span<const TokenId> tokens, std::optional<TokenId> beginning,
                    AtomicFile* logits_file) {
  const size_t context = engine.context();
  const size_t chunks = tokens.size() / context;
  if (context < kMinEvaluationContext || chunks == 0)
    fail("{} tokens in chunks of {} leave nothing to score", tokens.size(), context);
  if (logits_file != nullptr) logits_file->append(npy_header(chunks, context, engine.vocabulary()));

  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  XXH3_128bits_reset(hash.get());
  Evaluation result;
  double sum = 0;
  double sum_of_squares = 0;
  Progress progress("Scoring tokens", chunks * context, Progress::Unit::kItems);
  for (size_t chunk = 0; chunk < chunks; ++chunk) {
    const auto text = tokens.subspan(chunk * context, context);
    std::vector<TokenId> input(text.begin(), text.end());
    input[0] = beginning.value_or(input[0]);
    Sequence sequence = engine.new_sequence();
    engine.feed({&sequence, input, context}, [&](size_t, size_t position, std::span<const float> logits) {
      XXH3_128bits_update(hash.get(), logits.data(), logits.size_bytes());
      if (logits_file != nullptr) logits_file->append(std::as_bytes(logits));
      progress.advance(1);
      if (position < context / 2 || position + 1 == context) return;
      const double loss = -log_probability(logits, text[position + 1]);
      sum += loss;
      sum_of_squares += loss * loss;
      ++result.scored_tokens;
    });
  }

  const auto count = static_cast<double>(result.scored_tokens);
  const double mean = sum / count;
  const double variance = std::max(0.0, sum_of_squares / count - mean * mean);
  result.perplexity = portable::exp(mean);
  result.perplexity_error = result.perplexity * std::sqrt(variance / std::max(1.0, count - 1));
  const XXH128_hash_t digest = XXH3_128bits_digest(hash.get());
  result.logits_hash = fmt::format("{:016x}{:016x}", digest.high64, digest.low64);
  return result;
}

}  // namespace zubda
