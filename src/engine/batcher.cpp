#include "engine/batcher.h"

#include <algorithm>

#include "base/error.h"
#include "meter/charge.h"

namespace zubda {
namespace {

/// Of prompts in one step, on a CPU with the weights loaded: beside answers under way, and otherwise.
constexpr size_t kPromptTokensBeside = 64;
constexpr size_t kPromptTokensAlone = 288;
/// The prefix cache holds at most this many contexts' worth of tokens.
constexpr size_t kKeptContexts = 4;

}  // namespace

Batcher::Batcher(Engine& engine, const Tokenizer& tokenizer, size_t places, Speculator* speculator,
                 Meter* meter)
    : engine_(engine),
      tokenizer_(tokenizer),
      places_(places),
      speculator_(speculator),
      meter_(meter),
      cache_(4 * places, kKeptContexts * engine.context()) {
  figures_.page_capacity =
      engine.plan().sequences * engine.decoder().most_pages(engine.context(), engine.plan().batch);
}

BatcherFigures Batcher::figures() const {
  BatcherFigures now = figures_;
  now.waiting = waiting_.size();
  now.running = running_.size();
  now.pages_in_use = engine_.decoder().pages().pages_in_use();
  now.kept_tokens = cache_.tokens();
  return now;
}

void Batcher::retire_ended() {
  const auto has_ended = [&](const std::unique_ptr<Job>& job) {
    const bool done = job->state.finish || !job->state.error.empty();
    if (!done && !job->request.is_abandoned()) return false;
    figures_.abandoned += done ? 0 : 1;
    if (job->sequence) cache_.keep(std::move(*job->sequence));
    return true;
  };
  std::erase_if(waiting_, has_ended);
  std::erase_if(running_, has_ended);
}

Batcher::Start Batcher::start(Job& job) {
  // The last token runs in any case, for its logits.
  const std::span<const TokenId> wanted = job.history().first(job.history().size() - 1);
  const Sequence* best = cache_.find(wanted);
  size_t held = best != nullptr ? best->common_length(wanted) : 0;
  size_t coming = 0;
  size_t pages = engine_.decoder().most_pages(job.history().size(), engine_.plan().batch);
  for (const auto& other : running_) {
    if (const size_t common = other->sequence->common_length(wanted); common > held)
      std::tie(best, held) = std::pair(other->sequence.get(), common);
    if (other->sequence->length() < other->request.prompt.size())
      coming =
          std::max<size_t>(coming, std::ranges::mismatch(wanted, other->request.prompt).in1 - wanted.begin());
    pages += engine_.decoder().most_pages(other->history().size() + kPagePositions, engine_.plan().batch);
  }
  if (coming >= held + kPagePositions)
    return Start::kAfterPrefix;  // It is quicker to wait for what another is reading.
  if (!running_.empty() && pages > figures_.page_capacity) return Start::kAfterPages;
  job.sequence = std::make_unique<Sequence>(held != 0 ? best->share_prefix(held) : engine_.new_sequence());
  if (job.answer) return Start::kDone;
  figures_.cached_tokens += job.state.cached_tokens = job.sequence->length();
  try {
    job.answer =
        std::make_unique<Answer>(tokenizer_, job.request.prompt, job.request.options, engine_.context());
  } catch (const Error& error) {
    job.state.error = error.what();
  }
  return Start::kDone;
}

void Batcher::admit() {
  for (auto next = waiting_.begin(); next != waiting_.end() && running_.size() < places_;) {
    const Start outcome = start(**next);
    if (outcome == Start::kAfterPages) return;  // Smaller ones would keep it waiting for ever.
    if (outcome == Start::kDone) running_.push_back(std::move(*next));
    next = outcome == Start::kDone ? waiting_.erase(next) : next + 1;
  }
}

void Batcher::share_out() {
  std::vector<Job*> reading;
  for (const auto& job : running_) {
    job->share = job->answer && !job->answer->finish() ? job->unread() : 0;
    if (job->share > 1) reading.push_back(job.get());
  }
  const MemoryPlan& plan = engine_.plan();
  // Where every step fetches the weights, or is spread over ranks, small steps would cost more than they
  // spare.
  const bool large = plan.streams || plan.device || engine_.team() != nullptr;
  size_t left = std::min(plan.batch, large                              ? plan.batch
                                     : reading.size() < running_.size() ? kPromptTokensBeside
                                                                        : kPromptTokensAlone);
  std::ranges::stable_sort(reading, {}, &Job::share);
  for (size_t index = 0; index < reading.size(); ++index) {
    size_t& share = reading[index]->share;
    left -= share = std::min(share, divide_up(left, reading.size() - index));
  }
}

bool Batcher::has_room(size_t pages) {
  return engine_.decoder().pages().pages_in_use() + pages <= figures_.page_capacity;
}

void Batcher::make_room() {
  for (;;) {
    share_out();
    size_t pages = 0;
    for (const auto& job : running_) pages += job->sequence->pages_to_extend(job->share);
    if (has_room(pages)) return;
    if (cache_.evict()) continue;
    if (running_.size() == 1) return;  // The plan holds one whole context.
    running_.back()->sequence.reset();
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++figures_.preemptions;
  }
}

void Batcher::run_together() {
  Job& first = *running_[0];
  if (speculator_ != nullptr && running_.size() == 1 && first.share == 1 && first.unread() == 1 &&
      !first.answer->tokens().empty() && has_room(first.sequence->pages_to_extend(1 + Pace::kMostGuesses))) {
    figures_.guessed_tokens += speculator_->step(engine_, *first.sequence, *first.answer) - 1;
    return;
  }
  // Copies, since the histories grow before the engine is done with them.
  std::vector<std::vector<TokenId>> tokens;
  std::vector<Feed> feeds;
  std::vector<Job*> fed;
  for (const auto& job : running_) {
    if (job->share == 0) continue;
    const std::span<const TokenId> next = job->history().subspan(job->sequence->length(), job->share);
    feeds.push_back({job->sequence.get(), tokens.emplace_back(next.begin(), next.end()),
                     job->share == job->unread() ? 1U : 0U});
    fed.push_back(job.get());
    if (job->answer->tokens().empty() || job->unread() > 1) figures_.prefilled_tokens += job->share;
  }
  if (feeds.empty()) return;
  engine_.feed(feeds, [&](size_t feed, size_t /*position*/, std::span<const float> logits) {
    fed[feed]->answer->take(logits);
  });
}

void Batcher::step() {
  retire_ended();
  admit();
  if (running_.empty()) return;
  make_room();
  meter::Charge charge(meter_, "answers");
  try {
    run_together();
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    if (engine_.team() != nullptr) throw;  // The ranks may be out of step.
    for (const auto& job : running_) job->state.error = error.what();
  }
  ++figures_.steps;
  const double spent = charge.stop();
  size_t shares = 0;
  for (const auto& job : running_) shares += job->share;
  for (const auto& job : running_) {
    AnswerUpdate& state = job->state;
    state.joules +=
        spent * static_cast<double>(job->share) / static_cast<double>(std::max<size_t>(shares, 1));
    if (Answer* answer = job->answer.get()) {
      figures_.generated_tokens += answer->tokens().size() - state.tokens;
      state = {answer->take_text(), answer->take_chances(), answer->tokens().size(), state.cached_tokens,
               state.joules,        answer->finish(),       answer->stop_string(),   state.error};
      if (!answer->error().empty()) state.error = answer->error();
    }
    state.is_own_fault = !job->answer || !job->answer->error().empty();
    job->request.deliver(state);
  }
  retire_ended();
}

void Batcher::fail_all(const std::string& error) {
  std::ranges::move(running_, std::back_inserter(waiting_));
  running_.clear();
  for (const auto& job : waiting_) job->request.deliver({.text = {}, .chances = {}, .error = error});
  waiting_.clear();
}

}  // namespace zubda
