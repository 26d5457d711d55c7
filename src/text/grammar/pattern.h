#pragma once

#include "text/grammar/characters.h"

namespace zubda::grammar {

/// Texts in which a search for a regular expression succeeds. Classes are those of Python's `re`, but \d is
/// ASCII. An error says which construct is not supported.
State add_pattern(Characters& characters, std::string_view pattern, State next);

}  // namespace zubda::grammar
