#include "engine/generate/token_bans.h"

#include <algorithm>
#include <cmath>

namespace zubda {

void TokenBans::apply(std::span<const TokenId> history, size_t prompt_tokens,
                      std::span<const TokenId> end_tokens, std::span<float> logits) const {
  const auto ban = [&](size_t token) {
    if (token < logits.size()) logits[token] = -INFINITY;
  };
  const auto ban_completion_of = [&](std::span<const TokenId> run) {
    const size_t before = run.size() - 1;
    if (before <= history.size() && std::ranges::equal(run.first(before), history.last(before)))
      ban(run.back());
  };
  std::ranges::for_each(bad_words, ban_completion_of);
  for (size_t at = 0; no_repeat_ngram_size != 0 && at + no_repeat_ngram_size <= history.size(); ++at)
    ban_completion_of(history.subspan(at, no_repeat_ngram_size));
  if (history.size() == prompt_tokens) std::ranges::for_each(at_beginning, ban);
  if (history.size() < std::max(min_length, prompt_tokens + min_new_tokens))
    std::ranges::for_each(end_tokens, ban);
}

}  // namespace zubda
