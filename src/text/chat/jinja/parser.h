#pragma once

#include <string_view>

#include "text/chat/jinja/syntax.h"

namespace zubda::jinja {

/// A whole template as a block. After an error, `line` is where it was found.
Node parse(std::string_view source, int& line);

}  // namespace zubda::jinja
