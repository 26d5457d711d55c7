#pragma once

#include "engine/engine.h"
#include "engine/generate/request_state.h"

namespace zubda {

/// Chooses how many tokens to guess, by what guesses have lately cost and won.
class Pace {
 public:
  static constexpr size_t kMostGuesses = 7;

  size_t choose();
  /// Of one step: `accepted` of `guessed` were right.
  void record(size_t guessed, size_t accepted, double guessing_seconds, double checking_seconds);

 private:
  size_t steps_ = 0;
  // Averages that forget.
  double right_ = 1;
  double judged_ = 2;
  double plain_seconds_ = 0;  ///< Of a step with no guess.
  double check_seconds_ = 0;  ///< More, for each guess,
  double guess_seconds_ = 0;  ///< and to make it.
};

/// Decodes several tokens in one pass where it can guess them. The answer still chooses each token from the
/// model's own logits, and a guess only counts if it is that token, so nothing but the time changes.
class Speculator {
 public:
  /// With no `draft`, or beyond its context, guesses come from where the latest tokens stood before.
  /// Without a fixed number of `guesses`, timings choose it.
  explicit Speculator(Engine* draft, std::optional<size_t> guesses = {});

  /// `sequence` holds all of the answer's history but its last token, and does so again afterwards. Returns
  /// the rows that the answer took.
  size_t step(Engine& engine, Sequence& sequence, RequestState& answer);

 private:
  std::vector<TokenId> ask_draft(const RequestState& answer, size_t count, size_t vocabulary);

  Engine* draft_;
  std::optional<size_t> guesses_;
  std::optional<Sequence> drafted_;
  Pace pace_;
};

/// What followed the latest earlier run of the history's last two to four tokens, the longest first.
std::vector<TokenId> guess_from_history(std::span<const TokenId> history, size_t count);

}  // namespace zubda
