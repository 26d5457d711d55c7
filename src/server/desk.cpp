#include "server/desk.h"

#include "base/error.h"
#include "server/exchange.h"

namespace zubda::server {
namespace {

constexpr std::chrono::milliseconds kPatience(50);
/// How often an idle server looks whether its model still works.
constexpr double kCheckSeconds = 2;

}  // namespace

void Mailbox::deliver(size_t number, const AnswerUpdate& update) {
  const std::lock_guard lock(mutex_);
  if (!is_gone_ || has_overflowed_) return;
  try {
    const HeapAccount::Scope charged(memory_.get());
    letters_.emplace_back(number, update);
  } catch (const std::bad_alloc&) {
    has_overflowed_ = true;
  }
  arrived_.notify_one();
}

std::vector<Mailbox::Letter> Mailbox::collect() {
  std::unique_lock lock(mutex_);
  while (letters_.empty() && !has_overflowed_ && !is_gone_()) arrived_.wait_for(lock, kPatience);
  if (has_overflowed_) throw std::bad_alloc();
  return std::exchange(letters_, {});
}

bool Mailbox::is_abandoned() {
  const std::lock_guard lock(mutex_);
  return !is_gone_ || has_overflowed_ || is_gone_();
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  is_gone_ = {};
}

Desk::Desk(Engine& engine, Batcher& batcher, size_t capacity)
    : engine_(engine), batcher_(batcher), capacity_(capacity) {
  take_arrivals();
}

void Desk::submit(std::vector<AnswerRequest> requests) {
  if (requests.size() > capacity_)
    fail("the request asks for {} answers, but this server holds {}; ask for fewer at once", requests.size(),
         capacity_);
  const std::lock_guard lock(mutex_);
  if (!closed_.empty()) throw StatusError(503, closed_);
  if (figures_.batcher.waiting + figures_.batcher.running + arrivals_.size() + requests.size() > capacity_)
    throw StatusError(429, "the queue is full; try again");
  arrivals_.reserve(arrivals_.size() + requests.size());  // This may be refused.
  std::ranges::move(requests, std::back_inserter(arrivals_));
  arrived_.notify_one();
}

EngineFigures Desk::figures() {
  const std::lock_guard lock(mutex_);
  EngineFigures now = figures_;
  now.batcher.waiting += arrivals_.size();
  return now;
}

void Desk::take_arrivals() {
  const std::lock_guard lock(mutex_);
  for (AnswerRequest& request : std::exchange(arrivals_, {})) batcher_.add(std::move(request));
  figures_ = {batcher_.figures(), engine_.traffic(), engine_.device_use(), engine_.held_weight_bytes()};
}

void Desk::work() {
  if (!batcher_.is_idle()) {
    batcher_.step();
  } else if (since_check_.seconds() > kCheckSeconds) {
    batcher_.check_model();
    since_check_ = {};
  } else {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, kPatience, [&] { return !arrivals_.empty(); });
  }
  take_arrivals();
}

void Desk::close(const std::string& error) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = error;
  }
  take_arrivals();
  batcher_.fail_all(error);
}

}  // namespace zubda::server
