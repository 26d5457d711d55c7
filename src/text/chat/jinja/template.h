#pragma once

#include <string>
#include <string_view>

#include "text/chat/jinja/syntax.h"

namespace zubda::jinja {

/// A parsed template. Its errors start with `name` and a line. Many threads may render it at once.
class Template {
 public:
  /// Errors in the syntax begin with `path`. Those in rendering, which a client may see, begin with `name`.
  Template(std::string_view source, std::string_view path, std::string name);

  /// `input_bytes` is the size of the data in `variables`, which the budget grows with.
  Text render(Dict variables, size_t input_bytes) const;

 private:
  std::string name_;
  Node root_;
};

}  // namespace zubda::jinja
