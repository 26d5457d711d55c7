#include "parallel/balance/chart.h"

#include <fmt/core.h>

#include <algorithm>

namespace zubda::parallel {
namespace {

// In pixels.
constexpr double kLeft = 70;
constexpr double kBarsWidth = 620;
constexpr double kLine = 14;
constexpr double kHeading = 34;

constexpr std::string_view kBusy = "#2a6fb0";
constexpr std::string_view kIdle = "#f2b266";

std::string box(double x, double y, double width, double height, std::string_view colour) {
  return fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" fill=\"{}\"/>\n", x,
                     y, width, height, colour);
}

std::string label(double x, double y, std::string_view text) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\">{}</text>\n", x, y, text);
}

}  // namespace

std::string draw_busy_and_idle(std::span<const Outcome> outcomes) {
  uint64_t longest = 1;
  for (const Outcome& outcome : outcomes) longest = std::max(longest, outcome.tally.peaks);
  const auto width_of = [&](uint64_t time) {
    return kBarsWidth * static_cast<double>(time) / static_cast<double>(longest);
  };
  std::string body = box(kLeft, 10, 10, 10, kBusy) + label(kLeft + 14, 19, "busy") +
                     box(kLeft + 60, 10, 10, 10, kIdle) + label(kLeft + 74, 19, "idle") +
                     label(kLeft + 130, 19,
                           fmt::format("The full width is {} assignments of a token to an expert", longest));
  double y = 20;
  for (const auto& [strategy, tally] : outcomes) {
    y += kHeading;
    body += label(
        kLeft, y - 6,
        fmt::format("{}: under-utilization {:.3f}", kStrategyNames.of(strategy), tally.under_utilization()));
    // With many ranks the bars are thinner, and only some are named.
    const size_t per_line = (tally.busy.size() + 31) / 32;
    const double pitch = kLine / static_cast<double>(per_line);
    for (size_t rank = 0; rank < tally.busy.size(); ++rank) {
      const double busy = width_of(tally.busy[rank]);
      if (rank % per_line == 0) body += label(10, y + 10, fmt::format("rank {}", rank));
      body += box(kLeft, y, busy, pitch * 0.85, kBusy) +
              box(kLeft + busy, y, width_of(tally.peaks - tally.busy[rank]), pitch * 0.85, kIdle);
      y += pitch;
    }
  }
  const double width = kLeft + kBarsWidth + 20;
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0:.0f}\" height=\"{1:.0f}\" viewBox=\"0 0 {0:.0f} "
      "{1:.0f}\" "
      "font-family=\"sans-serif\" font-size=\"12\">\n<title>Busy and idle time by "
      "rank</title>\n{2}{3}</svg>\n",
      width, y + kLine, box(0, 0, width, y + kLine, "white"), body);
}

}  // namespace zubda::parallel
