#pragma once

#include <optional>
#include <string>

#include "zubda/error.h"

namespace zubda::hub {

/// The hub could not be asked, so a cached copy may stand in for its answer.
class Unreachable : public Error {
 public:
  using Error::Error;
};

/// A failure that may pass: a broken or silent connection, or a busy server.
class TransientError : public Unreachable {
 public:
  explicit TransientError(const std::string& message, std::optional<double> retry_after = {})
      : Unreachable(message), retry_after_seconds(retry_after) {}

  std::optional<double> retry_after_seconds;
};

constexpr int kMostAttempts = 8;

/// Waits between attempts, twice as long each time, or as long as the server asks.
class Backoff {
 public:
  explicit Backoff(int attempts = kMostAttempts) : attempts_(attempts) {}

  /// Throws Unreachable once the attempts are used up, or if the wait would be over ten minutes.
  void wait_after(const TransientError& error);
  /// The work has moved on, so earlier failures no longer count.
  void forgive() { failures_ = 0; }

 private:
  int attempts_;
  int failures_ = 0;
};

/// Sleeps, or throws Interrupted on Ctrl-C.
void pause_for(double seconds);

}  // namespace zubda::hub
