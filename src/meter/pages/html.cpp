#include "meter/pages/html.h"

#include "base/error.h"
#include "meter/report.h"

namespace zubda::meter {
namespace {

constexpr std::string_view kPageStyle = R"(<style>
:root { color-scheme: light dark; --accent: #2a6fb0; --line: #8885; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 52em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 1.6em 0 0.4em; break-after: avoid; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%; }
th, td { padding: 5px 8px; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line); overflow-wrap: normal; }
table:not(.figures) td:not(:last-child) { white-space: nowrap; }
.figures :is(th, td):not(:first-child) { text-align: right; white-space: nowrap; }
.figures td.sum:not(:first-child) { white-space: normal; }
.figures td:first-child { overflow-wrap: anywhere; min-width: 9em; }
tr, svg { break-inside: avoid; }
svg { font-size: 12px; fill: currentColor; }
svg .grid { stroke: var(--line); }
svg .bars { fill: var(--accent); }
@media print { body { margin: 0; max-width: none; font-size: 10pt; } .scroll { overflow: visible; } }
</style>
)";

std::string table_html(const Section& section) {
  if (section.table.empty()) return "";
  std::string html =
      fmt::format("<div class=\"scroll\"><table{}>\n", section.has_figures ? " class=\"figures\"" : "");
  for (const std::vector<std::string>& row : section.table) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += fmt::format("<{0}{2}>{1}</{0}>", &row == section.table.data() ? "th" : "td", escaped(cell),
                          cell.find(" + ") != std::string::npos ? " class=\"sum\"" : "");
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string chart_html(const Chart& chart) {
  constexpr double kLeft = 96;
  constexpr double kRight = 750;
  constexpr double kTop = 10;
  constexpr double kBottom = 180;
  if (chart.values.empty()) return "";
  const Axis up(0, std::ranges::max(chart.values));
  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 760 206" role="img" aria-label="{}">)", escaped(chart.title));
  for (int tick = up.first; tick <= up.last; ++tick) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4}</text>)",
        up.place(tick * up.step, kBottom, kTop), kLeft, kRight, kLeft - 8,
        with_prefix(tick * up.step, chart.unit));
  }
  const double each = (kRight - kLeft) / static_cast<double>(chart.values.size());
  const double width = chart.is_continuous ? each : std::min(0.8 * each, 60.0);
  svg += R"(<path class="bars" d=")";
  for (double left = kLeft + (each - width) / 2; const double value : chart.values)
    svg += fmt::format("M{:.2f} {}V{:.1f}h{:.2f}V{}Z", std::exchange(left, left + each), kBottom,
                       up.place(value, kBottom, kTop), width, kBottom);
  return svg +
         fmt::format(
             R"("/><text x="{0}" y="200">{1}</text><text x="{2}" y="200" text-anchor="end">{3}</text></svg>)",
             kLeft, escaped(chart.first), kRight, escaped(chart.last));
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

std::string to_html(const Page& page) {
  std::string html = fmt::format("{0}{1}<title>{2}</title></head><body>\n<h1>{2}</h1>\n", kHtmlOpening,
                                 kPageStyle, escaped(page.title));
  for (const Section& section : page.sections) {
    if (!section.heading.empty()) html += fmt::format("<h2>{}</h2>\n", escaped(section.heading));
    html += table_html(section) + chart_html(section.chart);
    for (const std::string& paragraph : section.paragraphs)
      html += fmt::format("<p>{}</p>\n", escaped(paragraph));
  }
  return html + "</body></html>\n";
}

}  // namespace zubda::meter
