#pragma once

#include "base/json_field.h"

namespace zubda::grammar {

/// The regular expression for a schema's `format`. One that is not enforced is refused.
const std::string& pattern_of_format(const JsonField& format);

}  // namespace zubda::grammar
