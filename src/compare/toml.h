#pragma once

#include "base/json.h"

namespace zubda::compare {

/// A TOML file of at most 1 MiB as JSON, with its keys in lower case. Dates are refused.
Json load_toml(const Path& file);

}  // namespace zubda::compare
