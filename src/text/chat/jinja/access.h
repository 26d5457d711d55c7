#pragma once

#include <string_view>

#include "text/chat/jinja/value.h"

namespace zubda::jinja {

/// `object.name`: a Python attribute if there is one, else a key. So `schema.items` is always the method.
Value get_attribute(const Value& object, std::string_view name);

/// `object[key]`: a key or an index if there is one, else a Python attribute.
Value get_item(const Value& object, const Value& key);

/// `object[start:stop:step]`; a bound that is left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace zubda::jinja
