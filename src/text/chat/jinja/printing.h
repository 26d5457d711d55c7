#pragma once

#include "text/chat/jinja/arguments.h"

// Values as text. An escape is literal if the character that it stands for was; punctuation never is.
namespace zubda::jinja {

/// Python's str().
Text to_text(const Value& value);
/// The filter `tojson`.
Text to_json(const Value& value, const Arguments& options);
Text escape_html(const Text& text);

/// Python's `pattern % operand`, for %s, %r, %d, %f, %.2f, %(name)s and %%.
Text format_percent(const Text& pattern, const Value& operand);

/// Python's str.format, for {}, {0}, {name} and doubled braces.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace zubda::jinja
