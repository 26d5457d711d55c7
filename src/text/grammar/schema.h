#pragma once

#include <memory>

#include "base/json_field.h"
#include "text/grammar/automaton.h"

namespace zubda::grammar {

/// JSON texts that a schema accepts. Each valid value has one, though its members may be in another order,
/// and others than its `properties` need `additionalProperties`. A keyword that would not be enforced is
/// refused by name.
std::shared_ptr<const Automaton> compile_schema(const JsonField& schema);

struct Callable {
  std::string name;
  JsonField parameters;  ///< A schema, or absent.
};

/// How one call of a tool is written.
struct CallSyntax {
  enum class Body {
    kObject,  ///< {"name": NAME, `arguments_key`: {...}}
    kJson,    ///< `opens` NAME [`id_opens` ID] `name_closes` {...} `closes`
    kTags,    ///< `opens` NAME `name_closes` (`key_opens` KEY `key_closes` VALUE `value_closes`)... `closes`
  };

  Body body = Body::kObject;
  std::string_view arguments_key = "arguments";
  std::string_view opens = {};
  std::string_view id_opens = {};
  std::string_view name_closes = {};
  std::string_view key_opens = {};
  std::string_view key_closes = {};
  std::string_view value_closes = {};  ///< A value that is a string stands as it is. Others are JSON.
  std::string_view closes = {};
};

/// A call of one of the tools, as far as it takes to know that its arguments are complete.
std::shared_ptr<const Automaton> compile_call(const std::vector<Callable>& tools, const CallSyntax& syntax);

}  // namespace zubda::grammar
