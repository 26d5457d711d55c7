#pragma once

#include <initializer_list>
#include <string_view>

#include "text/chat/jinja/value.h"

namespace zubda::jinja {

struct Parameter {
  Parameter(const char* required_name) : name(required_name), required(true) {}
  Parameter(const char* optional_name, Value default_value)
      : name(optional_name), fallback(std::move(default_value)) {}

  std::string_view name;
  Value fallback;
  bool required = false;
};

/// One call of a function, method, filter, test or macro.
struct Arguments {
  std::string_view callee;
  Values positional;
  Dict named;

  /// One value for each parameter. Fails on a missing, extra or repeated argument.
  Values bind(std::initializer_list<Parameter> parameters) const;
  void expect_none() const { bind({}); }
  Value only(const Parameter& parameter) const { return bind({parameter})[0]; }
  /// The call that the argument at `position` names, with the arguments after it: map('replace', 'a', 'b').
  /// It refers to `name`, which receives that argument.
  Arguments forwarded(size_t position, std::string& name) const;
};

}  // namespace zubda::jinja
