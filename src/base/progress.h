#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

#include "base/stopwatch.h"

namespace zubda {

/// One line on standard error.
void note(std::string_view text);
template <typename First, typename... Rest>
void note(fmt::format_string<First, Rest...> format, First&& first, Rest&&... rest) {
  note(fmt::format(format, std::forward<First>(first), std::forward<Rest>(rest)...));
}
using NoteSink = std::function<void(std::string_view text)>;
/// Sends every later note to `sink` instead, and returns the sink before it. Call it before threads take
/// notes.
NoteSink replace_note_sink(NoteSink sink);

/// Reports long work on standard error: a bar on a terminal, elsewhere a line every ten seconds.
/// Short work prints nothing. Thread-safe.
class Progress {
 public:
  enum class Unit { kBytes, kItems };

  Progress(std::string_view label, uint64_t total, Unit unit = Unit::kBytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(uint64_t amount);
  /// Jumps to a position, as on resuming, without counting the jump as speed.
  void restart_at(uint64_t done);

 private:
  std::string describe() const;

  const std::string label_;
  const uint64_t total_;
  const Unit unit_;
  const bool on_terminal_;
  std::mutex mutex_;
  Stopwatch clock_;
  uint64_t first_ = 0;
  uint64_t done_ = 0;
  double next_report_seconds_;
  bool bar_drawn_ = false;
};

}  // namespace zubda
