#include "meter/history.h"

#include <chrono>

#include "base/error.h"
#include "base/progress.h"
#include "base/text_file.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/words.h"
#include "meter/log_rows.h"

namespace zubda::meter {
namespace {

constexpr std::string_view kFigures[] = {"energy_joules", "co2_grams", "water_litres", "cost", "seconds"};

/// A row's cells by the names of their columns.
class LogRow {
 public:
  explicit LogRow(const RowCursor& header) : cursor(header), names_(column_names(header)) {}

  bool has_column(std::string_view name) const { return std::ranges::count(names_, name) != 0; }

  std::string text(std::string_view name) const {
    const size_t column = std::ranges::find(names_, name) - names_.begin();
    std::string_view cell =
        column < std::min(names_.size(), cursor.cells.size()) ? trim(cursor.cells[column]) : "";
    std::string plain;
    const bool is_quoted = cell.size() > 1 && cell.starts_with('"') && cell.ends_with('"');
    if (is_quoted) cell = cell.substr(1, cell.size() - 2);
    for (size_t at = 0; at < cell.size(); at += is_quoted && cell[at] == '"' ? 2 : 1) plain += cell[at];
    return repair_utf8(trim(plain));
  }

  /// Spreadsheets add rows of totals, and joining logs repeats their header.
  bool is_run() const {
    const std::string command = lower_case(text("command"));
    if (has_column("started")) return text("started").find_first_of("0123456789") != std::string::npos;
    return !command.empty() && command != "command" && command != "total" && command != "sum";
  }

  RowCursor cursor;

 private:
  std::vector<std::string> names_;
};

/// Whether its only mark may stand before the thousands just as well, as in 1,234.
bool reads_two_ways(std::string_view cell, size_t mark) {
  return mark >= 1 && mark <= 3 && cell.size() == mark + 4 && cell[0] != '0' &&
         cell.find_first_not_of("0123456789") == mark && cell.find_last_not_of("0123456789") == mark;
}

/// By the last mark in each figure.
char decimal_mark(LogRow row, const std::string& file) {
  const char usual = row.cursor.separator() == ';' ? ',' : '.';
  int64_t commas_over_points = 0;
  std::string doubtful;
  while (row.cursor.next()) {
    for (const std::string_view name : kFigures) {
      const std::string cell = row.text(name);
      const size_t mark = cell.find_last_of(",.");
      if (mark == std::string::npos) continue;
      if (!reads_two_ways(cell, mark))
        commas_over_points += cell[mark] == ',' ? 1 : -1;
      else if (cell[mark] != usual)
        doubtful = cell;
    }
  }
  if (commas_over_points != 0) return commas_over_points > 0 ? ',' : '.';
  if (!doubtful.empty())
    fail(
        "{} has the figure {}, which may be thousands or a fraction; save it without separators of "
        "thousands, and with the decimal mark '{}'",
        file, quote(doubtful), usual);
  return usual;
}

/// The other mark, a space or an apostrophe may stand between groups of three digits.
std::optional<double> read_figure(std::string cell, char mark) {
  for (const std::string_view space : {"\xC2\xA0", "\xE2\x80\xAF"}) {
    for (size_t at = 0; (at = cell.find(space, at)) != std::string::npos;)
      cell.replace(at, space.size(), " ");
  }
  std::string digits;
  const std::string groupers = {mark == ',' ? '.' : ',', ' ', '\''};
  for (size_t at = 0; at < cell.size(); ++at) {
    if (groupers.find(cell[at]) == std::string::npos) {
      digits += cell[at] == mark ? '.' : cell[at];
    } else if (std::min(cell.find_first_not_of("0123456789", at + 1), cell.size()) != at + 4 || at == 0 ||
               digits == "0" || digits.find('.') != std::string::npos) {
      return std::nullopt;
    }
  }
  const std::optional<double> value = to_number(digits);
  return value >= 0 && value < 1e100 ? value : std::nullopt;
}

std::string day_of(const std::string& started) {
  const auto part = [&](size_t at, size_t digits) {
    return parse_as<unsigned>(std::string_view(started).substr(at, digits)).value_or(0);
  };
  if (started.size() < 10 || started[4] != '-' || started[7] != '-') return "";
  const std::chrono::year_month_day day{std::chrono::year(static_cast<int>(part(0, 4))),
                                        std::chrono::month(part(5, 2)), std::chrono::day(part(8, 2))};
  return day.ok() && part(0, 4) >= 1970 ? started.substr(0, 10) : "";
}

}  // namespace

Totals& Totals::operator+=(const Totals& more) {
  runs += more.runs;
  for (const auto figure : {&Footprint::joules, &Footprint::co2_grams, &Footprint::water_litres})
    footprint.*figure += more.footprint.*figure;
  for (const auto figure : {&Totals::low_joules, &Totals::high_joules, &Totals::modelled_joules,
                            &Totals::inferences, &Totals::tokens})
    this->*figure += more.*figure;
  for (const auto& [currency, cost] : more.costs) costs[currency] += cost;
  for (const auto& [column, count] : more.lacking) lacking[column] += count;
  return *this;
}

void History::add_log(const Path& file) {
  const std::string name = printable(file.string());
  std::string bytes = read_file(file, kMaxLogBytes);
  // The meter keeps any encoding that extends ASCII, and the figures are the same in all.
  if (bytes.find('\0') != std::string::npos) bytes = decode_text(std::move(bytes), name);
  if (bytes.ends_with('\x1A')) bytes.pop_back();
  const std::string_view text =
      std::string_view(bytes).substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  const std::optional<RowCursor> header = find_header(text);
  if (!header)
    fail(
        "{} does not have the meter's columns, such as started and energy_joules; give a file that `zubda "
        "meter -o FILE.csv` wrote",
        name);
  LogRow row(*header);
  const char mark = decimal_mark(row, name);
  const auto place = [&] {
    const std::string before = normalize_line_ends(std::string(text.data(), row.cursor.row.data()));
    return fmt::format("{}, line {}", name, 1 + std::ranges::count(before, '\n'));
  };

  uint64_t skipped = 0;
  std::string first_skipped;
  while (row.cursor.next()) {
    if (row.cursor.is_unclosed || row.cursor.cells.size() > kMaxLogColumns)
      fail("{} has {}; mend it", place(),
           row.cursor.is_unclosed ? "a quotation mark that is never closed" : "too many cells");
    if (!row.is_run()) {
      if (!row.text("energy_joules").empty() && skipped++ == 0) first_skipped = place();
      continue;
    }
    Totals run;
    const auto figure = [&](const char* column) -> std::optional<double> {
      const std::string cell = row.text(column);
      const std::optional<double> value = read_figure(cell, mark);
      if (!cell.empty() && !value)
        fail("{}: {} is {}, which is not a number with the decimal mark '{}'; correct it", place(), column,
             quote(cell), mark);
      return value;
    };
    const auto counted_figure = [&](const char* column) {
      const std::optional<double> value = figure(column);
      if (!value) run.lacking[column] = 1;
      return value.value_or(0);
    };
    const double own = counted_figure("energy_joules");
    run.runs = 1;
    run.footprint = {own, counted_figure("co2_grams"), counted_figure("water_litres")};
    run.low_joules = figure("energy_low_joules").value_or(own);
    run.high_joules = figure("energy_high_joules").value_or(own);
    const std::string source = lower_case(row.text("energy_source"));
    run.modelled_joules = source == "counter" || source == "integrated" ? 0 : own;
    run.inferences = figure("inferences").value_or(1);
    run.tokens = figure("tokens").value_or(0);

    if (const double cost = counted_figure("cost"); !run.lacking.contains("cost")) {
      const std::string currency = row.text("currency");
      run.costs[spellings_.try_emplace(lower_case(currency), currency).first->second] = cost;
    }

    all += run;
    by_command[row.text("command")] += run;
    by_day[day_of(row.text("started"))] += run;
    joules.push_back(own);
    ++carbon_origins[row.text("carbon_intensity_origin")];
  }
  if (skipped != 0)
    note("Left out {} without a start time or a command, such as a total; the first is {}",
         counted(skipped, "row"), first_skipped);
}

}  // namespace zubda::meter
