#include "server/turns.h"

#include "base/interrupt.h"
#include "zubda/error.h"

namespace zubda::server {

Turns::Turn::Turn(Turns& turns) : turns_(turns) {
  std::unique_lock lock(turns.mutex_);
  turns.line_.push_back(this);
  while (!turns.moved_.wait_for(lock, std::chrono::milliseconds(50),
                                [&] { return turns.line_.front() == this; })) {
    if (!interrupted()) continue;
    turns.line_.remove(this);
    throw Interrupted();
  }
}

Turns::Turn::~Turn() {
  const std::lock_guard lock(turns_.mutex_);
  turns_.line_.pop_front();
  turns_.moved_.notify_all();
}

}  // namespace zubda::server
