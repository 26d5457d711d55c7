#include "base/csv.h"

#include "base/error.h"
#include "base/words.h"

namespace zubda {
namespace {

std::string line_of(const Json::Object& row, bool keys) {
  std::string line;
  for (const auto& [key, value] : row)
    line += (&key == &row[0].first ? "" : ",") + (keys ? key : csv_cell(value));
  return line;
}

}  // namespace

std::string csv_cell(const Json& value) {
  const std::string* text = value.get_if<std::string>();
  if (text == nullptr) return value.dump() == "null" ? "" : value.dump();
  const bool formula = trim(*text).find_first_of("=+-@") == 0;
  std::string quoted = formula ? "\"'" : "\"";
  for (const char letter : printable(*text)) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string to_csv(std::span<const Json::Object> rows) {
  std::string text = rows.empty() ? "" : line_of(rows[0], true) + "\n";
  for (const Json::Object& row : rows) text += line_of(row, false) + "\n";
  return text;
}

}  // namespace zubda
