#include "base/prose_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_field.h"
#include "base/progress.h"
#include "base/words.h"

namespace zubda {
namespace {

std::string join_text_fields(std::string_view rows, const Path& path) {
  std::string text;
  for (size_t number = 1; !rows.empty(); ++number) {
    const std::string_view line = rows.substr(0, rows.find('\n'));
    rows.remove_prefix(std::min(line.size() + 1, rows.size()));
    if (trim(line).empty()) continue;
    const std::string place = fmt::format("{}, line {}", path.string(), number);
    const Json json = Json::parse(line, place);
    const JsonField row(json, place);
    const auto field = std::ranges::find(row.object(), "text",
                                         [](const Json::Member& member) { return lower_case(member.first); });
    if (field == row.object().end())
      fail("{} has no field called text; rename one, or give plain text", place);
    text += (text.empty() ? "" : "\n\n") + row[field->first].string();
  }
  return text;
}

}  // namespace

std::string read_prose(const Path& path, size_t limit) {
  std::string text = normalize_line_ends(read_text_file(path, limit));
  const std::string ending = lower_case(path.extension().string());
  if (ending == ".jsonl" || ending == ".ndjson") return normalize_line_ends(join_text_fields(text, path));
  if (ending == ".json" || ending == ".csv" || ending == ".tsv")
    note("{} is read as prose, with its punctuation; for the texts alone, give a .jsonl file", path.string());
  return text;
}

}  // namespace zubda
