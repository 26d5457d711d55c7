#include "text/chat/jinja/arguments.h"

#include <algorithm>

#include "base/error.h"

namespace zubda::jinja {

Values Arguments::bind(std::initializer_list<Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    fail("{} takes at most {} arguments, not {}", quote(callee), parameters.size(), positional.size());
  }
  const Parameter* unfilled = parameters.begin() + positional.size();
  for (const Dict::Entry& entry : named.entries()) {
    const std::string_view name = entry.key.text().view();
    if (std::none_of(unfilled, parameters.end(), [&](const Parameter& p) { return p.name == name; })) {
      fail("{} got an unknown or repeated argument {}", quote(callee), quote(name));
    }
  }
  Values bound = positional;
  for (; unfilled != parameters.end(); ++unfilled) {
    const Value* given = named.find(unfilled->name);
    if (given == nullptr && unfilled->required)
      fail("{} needs the argument '{}'", quote(callee), unfilled->name);
    bound.push_back(given != nullptr ? *given : unfilled->fallback);
  }
  return bound;
}

Arguments Arguments::forwarded(size_t position, std::string& name) const {
  if (position >= positional.size()) fail("{} needs the name of a filter or an attribute", quote(callee));
  name = positional[position].text().view();
  return {name, Values(positional.begin() + position + 1, positional.end()), named};
}

}  // namespace zubda::jinja
