#include "base/table_file.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/words.h"

namespace zubda {
namespace {

constexpr size_t kMaxColumns = 16384;

char find_separator(std::string_view text, char usual) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  const std::string_view header = text.substr(0, text.find('\n'));
  // A tie goes against the comma, which is the likeliest to be part of a name.
  const char most = std::ranges::max(std::string("\t;,"), {},
                                     [&](char separator) { return std::ranges::count(header, separator); });
  return header.find(most) != std::string_view::npos ? most : usual;
}

/// Takes a cell that is properly quoted off the front of `text`.
std::optional<std::string> take_quoted(std::string_view& text, char separator) {
  std::string cell;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '"' && !text.substr(++at).starts_with('"')) {
      at = std::min(text.find_first_not_of(' ', at), text.size());
      if (at < text.size() && text[at] != separator && text[at] != '\n') break;
      text.remove_prefix(at);
      return cell;
    }
    cell += text[at];
  }
  return std::nullopt;
}

/// Nothing if a TSV file does not quote its cells properly, when it is taken to do so.
std::optional<std::vector<TableRow>> read_rows(std::string_view text, char usual, bool quotes,
                                               std::string_view source) {
  size_t line = 1;
  char separator = find_separator(text, usual);
  if (text.size() > 5 && lower_case(text.substr(0, 4)) == "sep=" && text[5] == '\n') {  // For Excel.
    separator = text[4];
    text.remove_prefix(5);
  }
  const std::string ends = {separator, '\n'};
  std::vector<TableRow> rows;
  text = text.substr(0, text.find('\n', text.find_last_not_of(" \n") + 1));
  while (!text.empty()) {
    TableRow row = {line, {}};
    for (bool more = true; more;) {
      std::optional<std::string> cell;
      if (const size_t start = text.find_first_not_of(' ');
          quotes && start < text.size() && text[start] == '"') {
        text.remove_prefix(start);
        cell = take_quoted(text, separator);
        if (!cell && separator == '\t') return std::nullopt;
        if (!cell)
          fail("{}, line {}: a quoted cell does not end properly; double each quotation mark inside it",
               source, line);
      }
      if (row.cells.size() == kMaxColumns)
        fail("{}, line {}: there are more than {} cells; keep only the columns that are needed", source, line,
             kMaxColumns);
      if (!cell) text.remove_prefix(cell.emplace(text.substr(0, text.find_first_of(ends))).size());
      const auto breaks = static_cast<size_t>(std::ranges::count(*cell, '\n'));
      if (breaks != 0 && !rows.empty() && rows[0].cells.size() > 1) {
        const auto separators = static_cast<size_t>(std::ranges::count(*cell, separator));
        row.may_hold_rows |= separators == breaks * (rows[0].cells.size() - 1);
      }
      line += breaks;
      row.cells.push_back(*std::move(cell));
      more = text.starts_with(separator);
      text.remove_prefix(std::min<size_t>(1, text.size()));
    }
    ++line;
    if (!rows.empty() || !row.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

bool TableRow::empty() const {
  return std::ranges::all_of(cells, [](const std::string& cell) { return trim(cell).empty(); });
}

std::vector<TableRow> parse_table(std::string_view text, char usual, std::string_view source) {
  if (std::optional<std::vector<TableRow>> rows = read_rows(text, usual, true, source))
    return *std::move(rows);
  // Many TSV files never quote, and their quotation marks are text.
  return read_rows(text, usual, false, source).value_or(std::vector<TableRow>());
}

}  // namespace zubda
