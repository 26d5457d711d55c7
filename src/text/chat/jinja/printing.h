#pragma once

#include <optional>

#include "text/chat/jinja/value.h"

// Values as text. An escape is literal if the character that it stands for was; punctuation never is.
namespace zubda::jinja {

/// Python's str() and repr().
Text to_text(const Value& value);
Text to_repr(const Value& value);

/// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};
Text to_json(const Value& value, const JsonStyle& style);

Text escape_html(const Text& text);

}  // namespace zubda::jinja
