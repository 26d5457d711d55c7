#pragma once

#include "text/chat/jinja/arguments.h"

namespace zubda::jinja {

/// Python's `pattern % operand`, for %s, %r, %d, %f, %.2f, %(name)s and %%.
Text format_percent(const Text& pattern, const Value& operand);

/// Python's str.format, for {}, {0}, {name} and doubled braces.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace zubda::jinja
