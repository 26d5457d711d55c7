#include "memory/guess_trial.h"

namespace zubda {

void GuessTrial::record(double seconds) {
  constexpr double kMemory = 0.97;
  constexpr size_t kFirstPasses = 16;
  constexpr size_t kPassesBetweenTrials = 8;
  constexpr double kPauseFactor = 5;
  const auto mean = [&](bool way) { return seconds_[way] / counts_[way]; };
  if (counts_[guesses_] > 1 && seconds > kPauseFactor * mean(guesses_))
    seconds = mean(guesses_);  // The caller was elsewhere.
  for (const bool way : {false, true}) {
    seconds_[way] = kMemory * seconds_[way] + (way == guesses_ ? seconds : 0);
    counts_[way] = kMemory * counts_[way] + (way == guesses_ ? 1 : 0);
  }
  ++passes_;
  guesses_ = passes_ < kFirstPasses ? !guesses_
                                    : (mean(true) < mean(false)) != (passes_ % kPassesBetweenTrials == 0);
}

}  // namespace zubda
