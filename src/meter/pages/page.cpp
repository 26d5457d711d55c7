#include "meter/pages/page.h"

#include "base/error.h"
#include "base/words.h"
#include "meter/pages/html.h"
#include "meter/report.h"
#include "meter/settings.h"

namespace zubda::meter {
namespace {

std::string markdown_text(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    // A colon before slashes, "www." or an at sign would make a link.
    if (std::string_view("\\`*_[]<>|#&~$@").find(letter) != std::string_view::npos ||
        (letter == '/' && safe.ends_with(':')) || (letter == '.' && safe.ends_with("www")))
      safe += '\\';
    safe += letter;
  }
  return safe;
}

std::string sparkline(const Chart& chart) {
  constexpr size_t kMostBars = 60;
  constexpr std::string_view kBars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::vector<double> peaks(std::min(kMostBars, chart.values.size()));
  for (size_t index = 0; index < chart.values.size(); ++index) {
    double& peak = peaks[index * peaks.size() / chart.values.size()];
    peak = std::max(peak, chart.values[index]);
  }
  const double highest = std::ranges::max(peaks);
  std::string line;
  for (const double peak : peaks)
    line += kBars[highest > 0 ? std::lround(peak / highest * (std::size(kBars) - 1)) : 0];
  return fmt::format("`{}`\n\nFrom {} to {}. The highest bar is {}.\n\n", line, markdown_text(chart.first),
                     markdown_text(chart.last), with_prefix(highest, chart.unit));
}

}  // namespace

std::vector<std::string> Footprint::row(const std::string& name, const std::string& cost_text) const {
  return {name, in_decimals(joules / kJoulesPerKwh) + " kWh", cost_text,
          co2_grams < 1e6 ? with_prefix(co2_grams, "g") : in_decimals(co2_grams / 1e6) + " t",
          water_litres < 1 ? with_prefix(water_litres, "L") : in_decimals(water_litres) + " L"};
}

std::string to_markdown(const Page& page) {
  std::string text = fmt::format("# {}\n\n", markdown_text(page.title));
  for (const Section& section : page.sections) {
    if (!section.heading.empty()) text += fmt::format("## {}\n\n", markdown_text(section.heading));
    for (const std::vector<std::string>& row : section.table) {
      for (const std::string& cell : row) text += fmt::format("| {} ", markdown_text(cell));
      text += "|\n";
      for (size_t column = 0; &row == section.table.data() && column <= row.size(); ++column)
        text += column == row.size() ? "|\n" : column != 0 && section.has_figures ? "|--:" : "|---";
    }
    if (!section.table.empty()) text += '\n';
    if (!section.chart.values.empty()) text += sparkline(section.chart);
    for (const std::string& paragraph : section.paragraphs) text += markdown_text(paragraph) + "\n\n";
  }
  text.pop_back();
  return text;
}

bool is_page_name(const Path& file) {
  const std::string extension = lower_case(file.extension().string());
  return extension == ".html" || extension == ".md";
}

void write_page(const Path& file, const Page& page) {
  write_file(file, lower_case(file.extension().string()) == ".md" ? to_markdown(page) : to_html(page));
}

}  // namespace zubda::meter
