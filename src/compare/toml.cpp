#include "compare/toml.h"

#include <set>

#include "base/error.h"
#include "base/text_file.h"
#include "base/words.h"

namespace zubda::compare {
namespace {

constexpr size_t kMaxBytes = 1 << 20;
constexpr size_t kMaxLineBytes = 4096;

Json convert(const toml::node& node, const Path& file) {
  if (const toml::table* table = node.as_table()) {
    Json::Object members;
    std::set<std::string> keys;
    for (const auto& [key, value] : *table) {
      members.emplace_back(lower_case(key.str()), convert(value, file));
      if (!keys.insert(members.back().first).second)
        fail("{}, line {}: {} is given twice, in different letter case; remove one", file.string(),
             key.source().begin.line, quote(members.back().first));
    }
    return members;
  }
  if (const toml::array* array = node.as_array()) {
    Json::Array items;
    for (const toml::node& item : *array) items.push_back(convert(item, file));
    return items;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  if (const auto* truth = node.as_boolean()) return truth->get();
  fail("{}, line {}: no setting is a date or a time; put it in quotation marks", file.string(),
       node.source().begin.line);
}

}  // namespace

Json load_toml(const Path& file) {
  const std::string text = normalize_line_ends(read_text_file(file, kMaxBytes));
  // The parser bounds the nesting of values, but not that of dotted keys.
  for (const std::string_view line : split(text, '\n')) {
    if (line.size() > kMaxLineBytes)
      fail("{} has a line of more than {} bytes; break it", file.string(), kMaxLineBytes);
  }
  try {
    return convert(toml::parse(text), file);
  } catch (const toml::parse_error& error) {
    const bool curly = text.find("“") != std::string::npos || text.find("‘") != std::string::npos;
    fail("{}, line {}: {}; correct the TOML{}", file.string(), error.source().begin.line, error.description(),
         curly ? ", and use straight quotation marks" : "");
  }
}

}  // namespace zubda::compare
