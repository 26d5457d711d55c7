#include "base/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/terminal.h"
#include "base/units.h"

namespace zubda {
namespace {

constexpr double kQuietSeconds = 0.3;
constexpr double kBarPeriodSeconds = 0.1;
constexpr double kLinePeriodSeconds = 10;
constexpr size_t kBarWidth = 16;
constexpr std::string_view kClearLine = "\r\x1b[K";

void write_error_stream(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

NoteSink& note_sink() {
  static NoteSink sink = [](std::string_view text) {
    write_error_stream(fmt::format("{}{}\n", isatty(STDERR_FILENO) != 0 ? kClearLine : "", text));
  };
  return sink;
}

}  // namespace

void note(std::string_view text) { note_sink()(text); }

NoteSink replace_note_sink(NoteSink sink) { return std::exchange(note_sink(), std::move(sink)); }

Progress::Progress(std::string_view label, uint64_t total, Unit unit)
    : label_(printable(label)),
      total_(total),
      unit_(unit),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      next_report_seconds_(on_terminal_ ? kQuietSeconds : kLinePeriodSeconds) {}

Progress::~Progress() {
  if (bar_drawn_) write_error_stream(kClearLine);
}

void Progress::advance(uint64_t amount) {
  const std::lock_guard lock(mutex_);
  done_ += amount;
  const double now = clock_.seconds();
  if (now < next_report_seconds_) return;
  next_report_seconds_ = now + (on_terminal_ ? kBarPeriodSeconds : kLinePeriodSeconds);
  if (!on_terminal_) return note(describe());

  const size_t filled = total_ == 0 ? 0 : std::min(done_, total_) * kBarWidth / total_;
  std::string line = fmt::format("[{:<{}}] {}", std::string(filled, '='), kBarWidth, describe());
  line.resize(
      std::min(line.size(), terminal_columns(STDERR_FILENO) - 1));  // A wrapped line cannot be redrawn.
  write_error_stream(std::string(kClearLine) + line);
  bar_drawn_ = true;
}

void Progress::restart_at(uint64_t done) {
  const std::lock_guard lock(mutex_);
  next_report_seconds_ -= clock_.seconds();
  clock_ = Stopwatch();
  first_ = done_ = done;
}

std::string Progress::describe() const {
  const auto amount = [&](uint64_t n) { return unit_ == Unit::kBytes ? format_bytes(n) : with_commas(n); };
  std::string text = fmt::format("{}: {} of {}", label_, amount(done_), amount(total_));
  if (done_ > first_ && done_ < total_) {
    const double left =
        clock_.seconds() * static_cast<double>(total_ - done_) / static_cast<double>(done_ - first_);
    text += fmt::format(", {} left", format_duration(left));
  }
  return text;
}

}  // namespace zubda
