#pragma once

#include <string_view>

#include "text/chat/jinja/value.h"

namespace zubda::jinja {

bool equal(const Value& left, const Value& right);

/// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);

/// `symbol` is one of + - * / // % ** ~. Integers have 64 bits, and overflow is an error.
Value calculate(std::string_view symbol, const Value& left, const Value& right);

/// `items` in the order of their `keys`. Stable.
Values sorted_by(const Values& items, const Values& keys, bool descending);

}  // namespace zubda::jinja
