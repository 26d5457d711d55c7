#pragma once

#include <string>
#include <vector>

namespace zubda {

struct TableRow {
  /// Whether its cells hold nothing but spaces.
  bool empty() const;

  size_t line;  ///< Where it begins, from 1.
  std::vector<std::string> cells;
  /// A quoted cell runs over lines with just the separators of whole rows, as after a stray quotation mark.
  bool may_hold_rows = false;
};

/// The rows of CSV or TSV text with LF line ends, from the first that is not empty to the last line that is
/// not blank. The separator is the comma, semicolon or tab that the first row has most of, or `usual` if it
/// has none. Errors name `source`.
std::vector<TableRow> parse_table(std::string_view text, char usual, std::string_view source);

}  // namespace zubda
