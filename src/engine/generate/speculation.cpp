#include "engine/generate/speculation.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace zubda {
namespace {

constexpr double kMemory = 0.9;
/// So many steps apart, the way that is not being taken is tried again.
constexpr size_t kTrialSteps = 24;

void blend(double& average, double value) {
  average = average == 0 ? value : kMemory * average + (1 - kMemory) * value;
}

}  // namespace

size_t Pace::choose() {
  if (plain_seconds_ == 0) return 0;
  const double chance = right_ / judged_;
  size_t best = 0;
  double best_rate = 1 / plain_seconds_;
  double tokens = 1;
  double streak = 1;
  for (size_t count = 1; count <= kMostGuesses; ++count) {
    tokens += streak *= chance;
    const double rate =
        tokens / (plain_seconds_ + static_cast<double>(count) * (check_seconds_ + guess_seconds_));
    if (rate > 1.01 * best_rate) std::tie(best, best_rate) = std::pair(count, rate);
  }
  if (++steps_ % kTrialSteps != 0) return best;
  return best == 0 ? 1 : steps_ % (2 * kTrialSteps) == 0 ? 0 : best;
}

void Pace::record(size_t guessed, size_t accepted, double guessing_seconds, double checking_seconds) {
  if (guessed == 0 || checking_seconds < plain_seconds_)
    plain_seconds_ = plain_seconds_ == 0 ? checking_seconds : (plain_seconds_ + checking_seconds) / 2;
  if (guessed == 0) return;
  blend(check_seconds_, std::max(0.0, checking_seconds - plain_seconds_) / static_cast<double>(guessed));
  blend(guess_seconds_, guessing_seconds / static_cast<double>(guessed));
  right_ = kMemory * right_ + static_cast<double>(accepted);
  judged_ = kMemory * judged_ + static_cast<double>(std::min(accepted + 1, guessed));
}

std::vector<TokenId> guess_from_history(std::span<const TokenId> history, size_t count) {
  constexpr size_t kLongestRun = 4;
  size_t longest = 1;
  std::span<const TokenId> followed;
  for (size_t end = history.size() - 1; end > 0 && longest < kLongestRun; --end) {
    size_t run = 0;
    while (run < std::min(end, kLongestRun) && history[end - 1 - run] == history[history.size() - 1 - run])
      ++run;
    if (run > longest) std::tie(longest, followed) = std::pair(run, history.subspan(end));
  }
  std::vector<TokenId> guesses;
  while (!followed.empty() && guesses.size() < count)
    guesses.push_back(followed[guesses.size() % followed.size()]);
  return guesses;
}

Speculator::Speculator(Engine* draft, std::optional<size_t> guesses) : draft_(draft), guesses_(guesses) {
  if (draft != nullptr) drafted_ = draft->new_sequence();
}

std::vector<TokenId> Speculator::ask_draft(const RequestState& answer, size_t count, size_t vocabulary) {
  std::vector<TokenId> history(answer.history().begin(), answer.history().end());
  // With the answer's own random numbers, a like model makes like choices.
  Sampler sampler = answer.sampler();
  while (drafted_ && history.size() < answer.history().size() + count) {
    std::optional<TokenId> next;
    const Feed feed = {.sequence = &*drafted_,
                       .tokens = std::span(history).subspan(drafted_->length()),
                       .logit_count = 1,
                       .checks_logits = false};
    draft_->feed(feed, [&](size_t, size_t position, std::span<const float> logits) {
      if (!draft_->fault_in(logits, position))
        next = sampler.sample(logits.first(std::min(vocabulary, logits.size())), history);
    });
    if (history.size() == answer.history().size()) drafted_->checkpoint();  // The rest are guesses.
    if (!next) break;  // A draft that fails only stops guessing.
    history.push_back(*next);
  }
  return {history.begin() + std::ssize(answer.history()), history.end()};
}

size_t Speculator::step(Engine& engine, Sequence& sequence, RequestState& answer) {
  const std::span<const TokenId> history = answer.history();
  size_t count = std::min({guesses_.value_or(pace_.choose()), answer.room() - 1, engine.plan().batch - 1});
  // A guess must not be what takes the sequence over to LongRoPE's long factors.
  if (const size_t limit = engine.decoder().short_context(); history.size() <= limit)
    count = std::min(count, limit - history.size());
  const bool drafts = drafted_ && count != 0 && history.size() + count <= draft_->context() &&
                      static_cast<size_t>(std::ranges::max(history)) < draft_->vocabulary();
  if (drafts) {
    // Catching up with a prompt is not what a guess usually costs.
    const std::span<const TokenId> known = history.first(history.size() - 1);
    drafted_->truncate(drafted_->common_length(known));
    if (known.size() > drafted_->length() + 1)
      draft_->feed({&*drafted_, known.subspan(drafted_->length()), 0}, ignore_logits);
  }
  const Stopwatch clock;
  std::vector<TokenId> fed =
      drafts ? ask_draft(answer, count, engine.vocabulary()) : guess_from_history(history, count);
  fed.insert(fed.begin(), history.back());
  const double guessing_seconds = clock.seconds();

  size_t taken = 0;
  const size_t before = sequence.length();
  const Feed feed = {.sequence = &sequence, .tokens = fed, .logit_count = fed.size(), .checks_logits = false};
  engine.feed(feed, [&](size_t, size_t position, std::span<const float> logits) {
    if (answer.finish() || position != before + taken || answer.history().back() != fed[taken]) return;
    ++taken;
    answer.take(logits, engine.fault_in(logits, position));
  });
  // A recurrent block goes back to the start of the step, and the next step reads what was taken again.
  sequence.truncate(sequence.restorable(before + taken));
  pace_.record(fed.size() - 1, taken - 1, guessing_seconds, clock.seconds() - guessing_seconds);
  return taken;
}

}  // namespace zubda
