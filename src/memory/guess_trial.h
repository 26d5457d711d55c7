#pragma once

#include <cstddef>

namespace zubda {

/// Decides, token by token, whether to fetch guessed experts. Right guesses hide a read, but wrong ones delay
/// the others on a busy disk; so both ways are timed, and the slower is only tried now and then.
class GuessTrial {
 public:
  bool guesses() const { return guesses_; }
  /// The time of a decoding pass that went as guesses() said.
  void record(double seconds);

 private:
  size_t passes_ = 0;
  bool guesses_ = false;
  // By whether there were guesses. Old passes count less.
  double seconds_[2] = {};
  double counts_[2] = {};
};

}  // namespace zubda
